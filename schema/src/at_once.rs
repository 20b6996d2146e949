//! Resolves an object's fields in one step. juniper would make two boxed futures for each, even if none has to wait.

use juniper::macros::reflect::{BaseSubTypes, BaseType, Type, Types, WrappedType, WrappedValue};
use juniper::marker::IsOutputType;
use juniper::meta::MetaType;
use juniper::{
    ArcStr, BoxFuture, ExecutionResult, Executor, GraphQLType, GraphQLValue, GraphQLValueAsync, Registry, Selection,
};
use sentinel_actors::internal::bulk;

use crate::context::Context;
use crate::scalar::Scalar;

/// In the schema this is `T`, none of whose fields may be `async`.
pub(crate) struct AtOnce<T> {
    pub object: T,
    /// The size of its largest field.
    pub bytes: usize,
}

impl<T: GraphQLValue<Scalar, Context = Context, TypeInfo = ()> + Sync> GraphQLValueAsync<Scalar> for AtOnce<T> {
    fn resolve_async<'a>(
        &'a self,
        info: &'a (),
        selection: Option<&'a [Selection<Scalar>]>,
        executor: &'a Executor<Context, Scalar>,
    ) -> BoxFuture<'a, ExecutionResult<Scalar>> {
        Box::pin(async move {
            bulk::move_if_large(self.bytes).await;
            self.object.resolve(info, selection, executor)
        })
    }
}

impl<T: GraphQLValue<Scalar>> GraphQLValue<Scalar> for AtOnce<T> {
    type Context = T::Context;
    type TypeInfo = T::TypeInfo;

    fn type_name(&self, info: &Self::TypeInfo) -> Option<ArcStr> {
        self.object.type_name(info)
    }
}

impl<T: GraphQLType<Scalar>> GraphQLType<Scalar> for AtOnce<T> {
    fn name(info: &Self::TypeInfo) -> Option<ArcStr> {
        T::name(info)
    }

    fn meta(info: &Self::TypeInfo, registry: &mut Registry<Scalar>) -> MetaType<Scalar> {
        T::meta(info, registry)
    }
}

impl<T: IsOutputType<Scalar>> IsOutputType<Scalar> for AtOnce<T> {}

impl<T: BaseType<Scalar>> BaseType<Scalar> for AtOnce<T> {
    const NAME: Type = T::NAME;
}

impl<T: BaseSubTypes<Scalar>> BaseSubTypes<Scalar> for AtOnce<T> {
    const NAMES: Types = T::NAMES;
}

impl<T: WrappedType<Scalar>> WrappedType<Scalar> for AtOnce<T> {
    const VALUE: WrappedValue = T::VALUE;
}
