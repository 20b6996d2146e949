//! The cookies of one origin. Load balancers use them to keep a session on one backend.

use std::collections::BTreeMap;

use cookie::Cookie;
use cookie::time::OffsetDateTime;
use http::header::{COOKIE, SET_COOKIE};
use http::{HeaderMap, HeaderValue};

const MAX_COOKIES: usize = 50;
const MAX_COOKIE_BYTES: usize = 4096;

/// Each cookie's value by its name.
#[derive(Clone, Default)]
pub(super) struct Cookies(BTreeMap<String, String>);

impl Cookies {
    pub fn store(&mut self, response: &HeaderMap) {
        let lines = response.get_all(SET_COOKIE).into_iter().filter(|line| line.len() <= MAX_COOKIE_BYTES);
        for cookie in lines.filter_map(|line| Cookie::parse(line.to_str().ok()?).ok()) {
            let is_expired = match cookie.max_age() {
                Some(age) => !age.is_positive(),
                None => cookie.expires_datetime().is_some_and(|at| at <= OffsetDateTime::now_utc()),
            };
            self.0.remove(cookie.name());
            if !is_expired && self.0.len() < MAX_COOKIES {
                self.0.insert(cookie.name().into(), cookie.value().into());
            }
        }
    }

    /// Adds the cookies to a request, after any that the config gives.
    pub fn add_to(&self, request: &mut HeaderMap) {
        if self.0.is_empty() {
            return;
        }
        let configured = request.get(COOKIE).and_then(|line| line.to_str().ok()).map(str::to_owned);
        let pairs = configured.into_iter().chain(self.0.iter().map(|(name, value)| format!("{name}={value}")));
        if let Ok(line) = HeaderValue::try_from(pairs.collect::<Vec<_>>().join("; ")) {
            request.insert(COOKIE, line);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookie_is_replaced_and_deleted_by_its_name() {
        let mut cookies = Cookies::default();
        let lines = [
            "a=1; Path=/; HttpOnly",
            "b=2",
            "c=3",
            "a=4",
            "b=; Max-Age=0",
            "c=; Expires=Thu, 01 Jan 1970 00:00:00 GMT",
        ];
        cookies.store(&lines.map(|line| (SET_COOKIE, HeaderValue::from_static(line))).into_iter().collect());
        let mut request = HeaderMap::from_iter([(COOKIE, HeaderValue::from_static("own=0"))]);
        cookies.add_to(&mut request);
        assert_eq!(request[COOKIE], "own=0; a=4");
    }
}
