//! An issuer, and an MCP server that takes its tokens, on one port. It punishes the reuse of a refresh token.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use ring::digest::{SHA256, digest};
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};

type Form = HashMap<String, String>;
/// A status, further header lines, and a body.
type Reply = (u16, String, Value);

#[derive(Default)]
pub struct State {
    /// The parameters of each authorization request, by the code that it got.
    pub codes: Vec<Form>,
    /// The user and the scope of each access token that is still good.
    pub access_tokens: HashMap<String, (String, String)>,
    pub refresh_tokens: HashMap<String, (String, String)>,
    pub issued: usize,
    pub refreshes: usize,
    pub lifetime: Option<f64>,
    /// The tools that have run.
    pub calls: Vec<String>,
    pub is_down: bool,
    /// A refresh waits while this is set, before the issuer has looked at it.
    pub holds_refreshes: bool,
    pub held_refreshes: usize,
    pub lists_without_token: bool,
    pub refuses_every_token: bool,
    /// The scope that it gives, whatever is asked for.
    pub only_scope: Option<String>,
    pub signing_key: u8,
    /// The name that the key is published under, in place of its number.
    pub key_name: Option<&'static str>,
    pub key_fetches: usize,
    pub id_claims: Value,
}

#[derive(Clone)]
pub struct Issuer {
    pub url: String,
    shared: Arc<(Mutex<State>, Condvar)>,
}

pub fn now() -> u64 {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs()
}

fn key_pair(number: u8) -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(&[number; 32]).unwrap()
}

pub fn sign(header: &Value, claims: &Value, key: u8) -> String {
    let message = format!("{}.{}", BASE64.encode(header.to_string()), BASE64.encode(claims.to_string()));
    format!("{message}.{}", BASE64.encode(key_pair(key).sign(message.as_bytes())))
}

pub fn public_key(number: u8) -> Value {
    json!({"kty": "OKP", "crv": "Ed25519", "kid": number.to_string(), "x": BASE64.encode(key_pair(number).public_key())})
}

pub fn form(text: &str) -> Form {
    url::form_urlencoded::parse(text.as_bytes()).into_owned().collect()
}

impl Issuer {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let issuer = Self { url: format!("http://{}", listener.local_addr().unwrap()), shared: Arc::default() };
        let serving = issuer.clone();
        std::thread::spawn(move || {
            for (stream, issuer) in listener.incoming().flatten().zip(std::iter::repeat(serving)) {
                std::thread::spawn(move || issuer.serve(stream));
            }
        });
        issuer
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.shared.0.lock().unwrap()
    }

    pub fn release_refreshes(&self) {
        self.state().holds_refreshes = false;
        self.shared.1.notify_all();
    }

    fn serve(&self, mut stream: TcpStream) -> Option<()> {
        let mut reader = BufReader::new(&stream);
        let head: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        let mut body = vec![0; header("content-length").map_or(0, |length| length.parse().unwrap())];
        reader.read_exact(&mut body).ok()?;
        let target = head.first()?.split(' ').nth(1)?;
        let ((path, query), body) = (target.split_once('?').unwrap_or((target, "")), String::from_utf8(body).ok()?);
        if body.contains("grant_type=refresh_token") && self.state().holds_refreshes {
            self.state().held_refreshes += 1;
            drop(self.shared.1.wait_while(self.state(), |state| state.holds_refreshes));
            // The request of a client that has died meanwhile counts as lost on its way.
            stream.set_nonblocking(true).ok()?;
            stream.peek(&mut [0]).err().filter(|error| error.kind() == std::io::ErrorKind::WouldBlock)?;
        }
        let (status, headers, body) = self.route(path, form(query), &body, header("authorization").unwrap_or_default());
        let body = body.to_string();
        let head = format!("HTTP/1.1 {status} X\r\n{headers}connection: close\r\ncontent-type: application/json");
        write!(stream, "{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).ok()
    }

    fn route(&self, path: &str, query: Form, body: &str, credentials: &str) -> Reply {
        let (url, state) = (&self.url, &mut *self.state());
        let ok = |body| (200, String::new(), body);
        match path {
            "/mcp" => self.mcp(state, serde_json::from_str(body).unwrap_or_default(), credentials),
            "/.well-known/oauth-protected-resource" => {
                ok(json!({"resource": url, "authorization_servers": [url], "scopes_supported": ["read"]}))
            }
            _ if state.is_down => (503, String::new(), json!({})),
            "/.well-known/openid-configuration" => ok(json!({
                "issuer": url, "authorization_endpoint": format!("{url}/authorize"), "token_endpoint": format!("{url}/token"),
                "registration_endpoint": format!("{url}/register"), "revocation_endpoint": format!("{url}/revoke"),
                "jwks_uri": format!("{url}/keys"), "code_challenge_methods_supported": ["S256"],
            })),
            "/keys" => {
                state.key_fetches += 1;
                let mut key = public_key(state.signing_key);
                state.key_name.inspect(|name| key["kid"] = json!(name));
                ok(json!({"keys": [{"kty": "unknown"}, key]}))
            }
            "/register" if body.contains("refresh_token") => ok(json!({"client_id": "registered"})),
            "/authorize" => {
                let to =
                    format!("{}?code=the-code-{}&state={}", query["redirect_uri"], state.codes.len(), query["state"]);
                state.codes.push(query);
                (302, format!("location: {to}\r\n"), json!({}))
            }
            "/token" => ok(self.token(state, form(body), credentials)),
            "/revoke" => ok(json!(state.refresh_tokens.remove(&form(body)["token"]).is_some())),
            _ => (404, String::new(), json!({})),
        }
    }

    /// Like GitHub, it sends its errors with the status 200.
    fn token(&self, state: &mut State, form: Form, credentials: &str) -> Value {
        let mut id_token = None;
        let granted = match &*form["grant_type"] {
            "client_credentials" if credentials.ends_with("bWFjaGluZTphJTJCYg==") => {
                Some(("machine".into(), form["scope"].clone()))
            }
            "authorization_code" => {
                let asked = &state.codes[form["code"].trim_start_matches("the-code-").parse::<usize>().unwrap()];
                let is_right =
                    asked["code_challenge"] == BASE64.encode(digest(&SHA256, form["code_verifier"].as_bytes()));
                let mut claims =
                    json!({"iss": self.url, "aud": asked["client_id"], "sub": asked["user"], "exp": now() + 60});
                claims["nonce"] = json!(asked.get("nonce"));
                claims.as_object_mut().unwrap().extend(state.id_claims.as_object().cloned().unwrap_or_default());
                id_token = Some(sign(&json!({"alg": "EdDSA"}), &claims, state.signing_key));
                is_right.then(|| {
                    (asked["user"].clone(), state.only_scope.clone().unwrap_or_else(|| asked["scope"].clone()))
                })
            }
            "refresh_token" => {
                state.refreshes += 1;
                let granted =
                    state.refresh_tokens.remove(&form["refresh_token"]).filter(|_| form["resource"] == self.url);
                state.refresh_tokens.retain(|_, _| granted.is_some());
                granted
            }
            _ => None,
        };
        let Some(granted) = granted else {
            return json!({"error": "invalid_grant", "error_description": format!("no good: {:?}", form.get("refresh_token"))});
        };
        state.issued += 1;
        let [access, refresh] = ["access", "refresh"].map(|kind| format!("{kind}-canary-{}", state.issued));
        state.access_tokens.insert(access.clone(), granted.clone());
        state.refresh_tokens.insert(refresh.clone(), granted);
        json!({"access_token": access, "refresh_token": refresh, "expires_in": state.lifetime, "id_token": id_token})
    }

    fn mcp(&self, state: &mut State, request: Value, credentials: &str) -> Reply {
        let token = credentials.trim_start_matches("Bearer ");
        let (method, tool) = (request["method"].as_str().unwrap_or_default(), &request["params"]["name"]);
        let challenge = |status, text: &str| (status, format!("www-authenticate: Bearer {text}\r\n"), json!(token));
        let (user, scope) = match state.access_tokens.get(token).filter(|_| !state.refuses_every_token) {
            Some(granted) => granted.clone(),
            None if state.lists_without_token && method != "tools/call" => Default::default(),
            None => return challenge(401, "realm=\"s\""),
        };
        let result = match method {
            "server/discover" => json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}),
            "tools/list" => {
                let names =
                    ["whoami".into(), "echo_token".into(), "write".into(), "backend".into(), format!("only_{user}")];
                json!({"tools": names.map(|name: String| json!({"name": name, "inputSchema": {"type": "object"}}))})
            }
            "tools/call" if tool == "write" && !scope.contains("write") => {
                return challenge(403, "error=\"insufficient_scope\", scope=\"write\"");
            }
            "tools/call" => {
                state.calls.push(tool.as_str().unwrap().into());
                if tool == "backend" {
                    return (401, String::new(), json!("the tool's own backend refused"));
                }
                json!({"content": [{"type": "text", "text": if tool == "echo_token" { token } else { &user }}]})
            }
            _ => {
                return (
                    200,
                    String::new(),
                    json!({"jsonrpc": "2.0", "id": request["id"], "error": {"code": -32601, "message": "no"}}),
                );
            }
        };
        (200, String::new(), json!({"jsonrpc": "2.0", "id": request["id"], "result": result}))
    }
}
