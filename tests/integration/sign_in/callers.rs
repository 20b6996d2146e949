//! Callers who show a token from the issuer under `[auth.oidc]`.

use serde_json::{Value, json};

use super::issuer::{Issuer, now, public_key, sign};
use super::{authorize, call};
use crate::support::http::Response;
use crate::support::mcp::{Client, NEWEST_LEGACY};
use crate::support::{
    Home, Sentinel, assert_error_code, assert_fields, assert_mentions, data, id_of, stdout, wait_until,
};

const RULES: &str = "[builtins]\nfiles = true\n[keys.ci]\nrole = 'viewer'\nsecret = 'key-of-ci'\n\
    [[policy.rules]]\ntool = 'fs.list_dir'\nwhen = '\"dev\" in groups'\ndecision = 'ALLOW'\n\
    [[policy.rules]]\ntool = 'fs.write_file'\nprincipals = 'group:dev'\ndecision = 'APPROVAL_REQUIRED'\n\
    approvers = 'group:dba'\nquorum = 2\n[[policy.rules]]\ntool = '*'\ndecision = 'BLOCK'\n";

fn config(issuer: &Issuer, agents: &str) -> String {
    format!(
        "{RULES}[auth.oidc]\nissuer = '{}'\nrole_claim = 'realm.roles'\nscopes = ['mcp']\nclient_id = 'console'\n\
         roles = {{ approver = 'leads', agent = '{agents}', viewer = 'audit' }}\n",
        issuer.url
    )
}

struct Rig {
    issuer: Issuer,
    sentinel: Sentinel,
}

impl Rig {
    fn start() -> Self {
        let issuer = Issuer::start();
        Self { sentinel: Home::new().config(config(&issuer, "staff")).serve(), issuer }
    }

    /// A good token's claims with these changes. A null removes a claim.
    fn claims(&self, changes: Value) -> Value {
        let audience = ["another".into(), format!("{}/mcp", self.sentinel.url)];
        let mut claims = json!({"iss": self.issuer.url, "aud": audience, "exp": now() + 600, "sub": "ann", "groups": ["dev"], "realm": {"roles": ["staff"]}});
        let members = claims.as_object_mut().unwrap();
        members.extend(changes.as_object().unwrap().clone());
        members.retain(|_, value| !value.is_null());
        claims
    }

    fn token(&self, changes: Value) -> String {
        let key = self.issuer.state().signing_key;
        sign(&json!({"alg": "EdDSA", "kid": key.to_string()}), &self.claims(changes), key)
    }

    fn viewer(&self, token: &str) -> Response {
        self.sentinel.post(
            "/graphql",
            &[("Authorization", &format!("Bearer {token}"))],
            r#"{"query": "{ viewer { name role } }"}"#,
        )
    }
}

#[test]
fn a_client_is_told_where_to_sign_in() {
    let Rig { issuer, sentinel } = Rig::start();
    let metadata = format!("{}/.well-known/oauth-protected-resource/mcp", sentinel.url);
    for path in ["/.well-known/oauth-protected-resource", "/.well-known/oauth-protected-resource/mcp"] {
        let expected = json!({"resource": format!("{}/mcp", sentinel.url), "authorization_servers": [issuer.url], "scopes_supported": ["mcp"]});
        assert_fields(&sentinel.get(path, &[("Host", "forged.test")]).json(), expected);
    }
    let challenge = |headers: &[_]| sentinel.post("/mcp", headers, "{}").header("www-authenticate").unwrap().to_owned();
    assert_eq!(challenge(&[]), format!(r#"Bearer resource_metadata="{metadata}", scope="mcp""#));
    assert!(challenge(&[("Authorization", "Bearer wrong")]).ends_with(r#", error="invalid_token""#));
}

#[test]
fn only_a_token_that_is_right_in_every_part_is_taken() {
    let rig = Rig::start();
    let good = rig.token(json!({}));
    assert_eq!(data(rig.viewer(&good).json()), json!({"name": "oidc:ann", "role": "agent"}));
    assert_eq!(data(rig.viewer("key-of-ci").json())["name"], "ci");
    assert_eq!(rig.viewer(&rig.token(json!({"exp": now() - 30, "nbf": now() + 30}))).status, 200);
    assert_eq!(rig.sentinel.post(&format!("/mcp?access_token={good}"), &[], "{}").status, 401);

    let wrong_claims = [
        json!({"exp": now() - 90}),
        json!({"exp": null}),
        json!({"exp": "never"}),
        json!({"nbf": now() + 600}),
        json!({"nbf": "99999999999"}),
        json!({"aud": "another"}),
        json!({"aud": null}),
        json!({"iss": null}),
        json!({"iss": format!("{}/", rig.issuer.url)}),
        json!({"iss": [rig.issuer.url]}),
        json!({"sub": null}),
        json!({"_claim_names": {"groups": "src1"}}),
    ];
    let wrong_signatures = [
        sign(&json!({"alg": "EdDSA", "kid": "0"}), &rig.claims(json!({})), 9),
        sign(&json!({"alg": "EdDSA", "jwk": public_key(9)}), &rig.claims(json!({})), 9),
        sign(&json!({"alg": "HS256", "kid": "0"}), &rig.claims(json!({})), 0),
        sign(&json!({"alg": "none"}), &rig.claims(json!({})), 0).rsplit_once('.').unwrap().0.to_owned() + ".",
    ];
    for (number, token) in wrong_claims.map(|changes| rig.token(changes)).iter().chain(&wrong_signatures).enumerate() {
        let refused = rig.viewer(token);
        assert!(refused.status == 401 && !refused.body.contains(token), "{number}: {refused:?}");
    }
    assert_eq!(rig.viewer(&rig.token(json!({"realm": {"roles": ["guest"]}}))).status, 403);
}

#[test]
fn groups_decide_calls_and_approvals_also_after_a_restart() {
    let rig = Rig::start();
    let status = |token: &str| call(&rig.sentinel, token, "fs.list_dir", json!({}))["finalStatus"].clone();
    assert_eq!([json!({}), json!({"groups": "sales"})].map(|it| status(&rig.token(it))), ["EXECUTED", "BLOCKED"]);
    let held = id_of(&call(&rig.sentinel, &rig.token(json!({})), "fs.write_file", json!({"path": "a", "content": ""})));

    let approve = |rig: &Rig, name: &str, group: &str, client: &str| {
        let token = rig.token(json!({"sub": name, "groups": [group], "realm": {"roles": ["leads"]}, "azp": client}));
        rig.sentinel.with_key(
            &token,
            &format!("mutation {{ approveToolCall(toolCallId: \"{held}\") {{ finalStatus }} }}"),
            json!({}),
        )
    };
    assert_error_code(&approve(&rig, "kim", "dba", "an-agent"), "FORBIDDEN");
    assert_error_code(&approve(&rig, "kim", "sales", "console"), "FORBIDDEN");
    assert_eq!(data(approve(&rig, "kim", "dba", "console"))["finalStatus"], "PENDING");
    rig.sentinel.kill();
    let rig = Rig { sentinel: rig.sentinel.home.serve(), issuer: rig.issuer.clone() };
    assert_eq!(data(approve(&rig, "lee", "dba", "console"))["finalStatus"], "EXECUTED");
}

#[test]
fn a_stream_closes_when_its_token_expires_or_loses_its_role() {
    let rig = Rig::start();
    let listen = |token: &str| Client::new(&rig.sentinel, NEWEST_LEGACY).with_key(token).greet().listen();
    listen(&rig.token(json!({"exp": now() - 54}))).wait_for_end();
    let stream = listen(&rig.token(json!({})));
    rig.sentinel.reload(&config(&rig.issuer, "others"));
    stream.wait_for_end();
}

#[test]
fn new_keys_are_fetched_but_not_for_every_token() {
    let issuer = Issuer::start();
    issuer.state().is_down = true;
    let rig = Rig { sentinel: Home::new().config(config(&issuer, "staff")).serve(), issuer };
    let old = rig.token(json!({}));
    assert_eq!((rig.viewer(&old).status, rig.viewer("key-of-ci").status), (503, 200));
    assert_mentions(stdout(&rig.sentinel.home.run(&["check"])), &["warning no token can be checked"]);
    rig.issuer.state().is_down = false;
    wait_until("the first keys", || rig.viewer(&old).status == 200);
    rig.issuer.state().signing_key = 1;
    wait_until("the new key", || rig.viewer(&rig.token(json!({}))).status == 200);
    assert_eq!(rig.issuer.state().key_fetches, 2);
    assert_eq!(rig.viewer(&old).status, 401);
}

#[test]
fn a_new_key_is_found_even_under_the_name_of_the_old_one() {
    let rig = Rig::start();
    assert_eq!(rig.viewer(&rig.token(json!({}))).status, 200);
    rig.issuer.state().key_name = Some("0");
    rig.issuer.state().signing_key = 1;
    let token = sign(&json!({"alg": "EdDSA", "kid": "0"}), &rig.claims(json!({})), 1);
    wait_until("the new key", || rig.viewer(&token).status == 200);
}

#[test]
fn the_console_gets_a_key_only_in_the_browser_that_began() {
    let rig = Rig::start();
    let sso = |body: Value| rig.sentinel.post("/console/sso", &[], &body.to_string());
    let sign_in = |id_claims: Value, ticket: Option<Value>| {
        rig.issuer.state().id_claims = id_claims;
        let begun = sso(json!({})).json();
        sso(
            json!({"ticket": ticket.unwrap_or(begun["ticket"].clone()), "redirect": authorize(begun["url"].as_str().unwrap(), "kim")}),
        )
    };
    let lead = json!({"realm": {"roles": ["leads"]}});
    let key = sign_in(lead.clone(), None).json()["key"].as_str().unwrap().to_owned();
    assert_eq!(data(rig.viewer(&key).json()), json!({"name": "oidc:kim", "role": "approver"}));
    assert_eq!(rig.viewer(&key.replace(".ey", ".eY")).status, 401);
    assert_mentions(sign_in(lead, Some(sso(json!({})).json()["ticket"].take())).body, &["did not begin"]);
    assert_mentions(sign_in(json!({"nonce": "another"}), None).body, &["another sign-in"]);
    assert_mentions(sign_in(json!({}), None).body, &["has no role"]);
}
