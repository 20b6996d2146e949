#[path = "../../../actors/src/catalog/names.rs"]
mod names;

/// An exposed name is safe, and a filled template matches that template.
pub fn names(input: &[u8]) {
    let Some([template, value]) = crate::parts(input) else { return };
    let exposed = names::exposed(template, value);
    assert!(exposed.len() <= 48 && exposed.starts_with(|first: char| first.is_ascii_alphabetic()));
    assert!(exposed.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)));
    assert!(exposed.starts_with(&names::exposed_stem(template)));

    names::matches_template(template, value);
    let filled = names::fill_template(template, &["a", "b"].map(|name| (name.into(), value.into())).into());
    if template.split('{').skip(1).all(|piece| piece.contains('}')) {
        assert!(names::matches_template(template, &filled), "{filled}");
    }
}
