//! Which handler answers each path.

use actix_web::body::MessageBody;
use actix_web::dev::{Service, ServiceFactory, ServiceRequest, ServiceResponse};
use actix_web::middleware::{Condition, from_fn};
use actix_web::{App, Error, web};
use futures_util::TryFutureExt;

use super::{State, agent, cors, graphql, health, login, mcp, oauth, pages, sse};

pub fn app(
    state: web::Data<State>,
) -> App<
    impl ServiceFactory<
        ServiceRequest,
        Config = (),
        Response = ServiceResponse<impl MessageBody>,
        Error = Error,
        InitError = (),
    >,
> {
    let has_cors = !state.node.settings.load().cors_origins.is_empty();
    // Each spelling of a path gets its own resource, because actix matches a resource that has several patterns with a
    // regular expression.
    let mcp = |path: &str| web::resource(path).post(mcp::post).get(mcp::get).delete(mcp::delete);
    let graphql = |path: &str| web::resource(path).post(graphql::post).get(graphql::get);
    App::new()
        .app_data(state)
        .wrap_fn(|request, service| service.call(request).map_ok(oauth::with_challenge))
        .wrap(Condition::new(has_cors, from_fn(cors::middleware)))
        .service(mcp("/mcp"))
        .service(graphql("/graphql"))
        .service(mcp("/mcp/"))
        .service(graphql("/graphql/"))
        .service(web::resource("/sse").get(sse::open))
        .service(web::resource("/messages").post(sse::post))
        .service(web::resource("/agent/run").get(agent::run).post(agent::run))
        .service(web::resource("/agent/crew/run").get(agent::crew).post(agent::crew))
        .service(web::resource("/agent/autogen/run").get(agent::autogen).post(agent::autogen))
        .service(web::resource("/").get(async || pages::console()))
        .service(web::resource("/console/login").post(login::post))
        .service(web::resource("/healthz").to(health::alive))
        .service(web::resource("/readyz").to(health::ready))
        .service(web::resource(["/metrics", "/metrics/"]).get(health::metrics))
        .service(web::resource("/assets/{name}").get(pages::asset))
        .configure(oauth::routes)
}
