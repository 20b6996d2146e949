//! The tool runner's three routes. Responses use Senteniel's format, and also include the full MCP result.

use std::net::TcpListener;
use std::num::NonZeroUsize;
use std::time::Duration;

use actix_web::dev::Server;
use actix_web::http::{StatusCode, header};
use actix_web::{App, HttpRequest, HttpResponse, HttpServer, web};
use sentinel_actors::Arguments;
use sentinel_actors::internal::KeyHash;
use sentinel_actors::internal::{Payload, Reply, RunnerError, ToolRunner};
use sentinel_actors::json::{self, Object, Raw, RawValue};
use sentinel_actors::mcp::content::ResultView;
use serde::Deserialize;

use super::credentials::{bearer, is_loopback_name};
use super::{body, guard, health};

pub struct Runner {
    pub tools: ToolRunner,
    pub auth: RunnerAuth,
    pub max_message_size: usize,
}

pub enum RunnerAuth {
    Token(KeyHash),
    /// Accepts programs on this machine, but not web pages.
    Local,
    /// With `SENTINEL_AUTH=none`, accepts any program, but not web pages.
    Open,
}

type Refusal = (StatusCode, Object<'static>);

fn refusal(status: StatusCode, detail: &str) -> Refusal {
    (status, Object::new().with("detail", detail))
}

fn error_response(error: RunnerError) -> Refusal {
    match error {
        RunnerError::Forbidden(why) => refusal(StatusCode::FORBIDDEN, &why),
        RunnerError::NotSent(why) => {
            (StatusCode::BAD_GATEWAY, Object::new().with("detail", &why).with("delivered", &false))
        }
        RunnerError::Lost(why) => refusal(StatusCode::BAD_GATEWAY, &why),
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RunnerRequest {
    command: Option<Command>,
    timeout: Option<f64>,
    max_pages: Option<NonZeroUsize>,
    tool_name: String,
    args: Option<Arguments>,
    /// The other members of the MCP request.
    params: Option<Raw>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Command {
    Line(String),
    Words(Vec<String>),
}

impl RunnerRequest {
    /// Splits the command into words. A line that cannot be split gives an empty list, which matches none of the
    /// runner's commands.
    fn words(&self) -> Option<Vec<String>> {
        match self.command.as_ref()? {
            Command::Line(line) if line.trim().is_empty() => None,
            Command::Line(line) => Some(shlex::split(line).unwrap_or_default()),
            Command::Words(words) => Some(words.clone()),
        }
    }

    fn timeout(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.timeout?.min(1e9)).ok().filter(|timeout| !timeout.is_zero())
    }
}

async fn read_request(runner: &Runner, request: &HttpRequest, payload: web::Payload) -> Result<RunnerRequest, Refusal> {
    let is_from_a_page = request.headers().contains_key(header::ORIGIN);
    match &runner.auth {
        RunnerAuth::Token(token)
            if !bearer(request.headers()).is_some_and(|key| token.matches(&KeyHash::of(key.trim()))) =>
        {
            return Err(refusal(
                StatusCode::UNAUTHORIZED,
                "The Authorization header must carry the runner's MCP_TOOL_RUNNER_TOKEN, as a bearer key",
            ));
        }
        RunnerAuth::Local if !guard::text(request, header::HOST).is_none_or(is_loopback_name) => {
            return Err(refusal(
                StatusCode::FORBIDDEN,
                "Without MCP_TOOL_RUNNER_TOKEN the Host must be localhost, 127.0.0.1 or [::1]",
            ));
        }
        _ if is_from_a_page => return Err(refusal(StatusCode::FORBIDDEN, "Web pages may not call the tool runner")),
        _ => {}
    }
    let body = body::read_up_to(request, payload, runner.max_message_size)
        .await
        .map_err(|(status, why)| refusal(status, &why))?;
    if body.trim_ascii().is_empty() {
        return Ok(RunnerRequest::default());
    }
    let unreadable = |why: String| {
        refusal(
            StatusCode::UNPROCESSABLE_ENTITY,
            &format!("The body must be a JSON object with tool_name, args, command, timeout or max_pages: {why}"),
        )
    };
    let body = json::mend(&body);
    json::check(&body).map_err(|error| unreadable(error.to_string()))?;
    serde_json::from_slice(&body).map_err(|error| unreadable(format!("something else is at column {}", error.column())))
}

fn respond(answer: Result<Object, Refusal>) -> HttpResponse {
    match answer {
        Ok(body) => HttpResponse::Ok().json(body),
        Err((status, body)) => HttpResponse::build(status).json(body),
    }
}

async fn list_tools(runner: web::Data<Runner>, request: HttpRequest, payload: web::Payload) -> HttpResponse {
    respond(
        async {
            let runner_request = read_request(&runner, &request, payload).await?;
            let (tools, instructions) = runner
                .tools
                .list(
                    runner_request.words().as_deref(),
                    runner_request.timeout(),
                    runner_request.max_pages.map(Into::into),
                )
                .await
                .map_err(error_response)?;
            Ok(Object::new().with("tools", &tools).with("count", &tools.len()).with("instructions", &instructions))
        }
        .await,
    )
}

/// Returns the first text block, parsed if it is a JSON object or array. A result without text is returned whole.
fn short_form(result: &RawValue) -> Raw {
    let Some(text) = ResultView::of(result).texts().next() else { return result.to_owned() };
    serde_json::from_str::<Raw>(&text)
        .ok()
        .filter(|value| value.get().starts_with(['{', '[']))
        .unwrap_or_else(|| json::raw(&text))
}

async fn call_tool(runner: web::Data<Runner>, request: HttpRequest, payload: web::Payload) -> HttpResponse {
    respond(
        async {
            let runner_request = read_request(&runner, &request, payload).await?;
            if runner_request.tool_name.is_empty() {
                return Err(refusal(StatusCode::UNPROCESSABLE_ENTITY, "tool_name is required"));
            }
            let payload = Payload {
                arguments: runner_request.args.clone().unwrap_or_default(),
                extra: runner_request.params.clone(),
                ..Payload::default()
            };
            let failed = |detail: &str, member, whole: Raw| {
                Err((StatusCode::BAD_GATEWAY, Object::new().with("detail", detail).with(member, &whole)))
            };
            match runner
                .tools
                .call(runner_request.words().as_deref(), &runner_request.tool_name, payload, runner_request.timeout())
                .await
                .map_err(error_response)?
            {
                Reply::Result(result) if ResultView::of(&result).is_error() => {
                    failed(&ResultView::of(&result).summary(&result), "mcp_result", result.clone())
                }
                Reply::Result(result) => {
                    Ok(Object::new().with("result", &short_form(&result)).with("mcp_result", &result))
                }
                Reply::Error(error) => failed(&error.to_string(), "mcp_error", json::raw(&error)),
                Reply::Question(_) => Err(refusal(
                    StatusCode::BAD_GATEWAY,
                    "the tool asked a question, which cannot be answered through the runner",
                )),
            }
        }
        .await,
    )
}

pub fn serve(runner: web::Data<Runner>, listener: TcpListener) -> std::io::Result<Server> {
    let server = HttpServer::new(move || {
        App::new()
            .app_data(runner.clone())
            .service(web::resource("/healthz").to(health::alive))
            .service(web::resource("/v1/mcp/list-tools").post(list_tools))
            .service(web::resource("/v1/mcp/call-tool").post(call_tool))
    });
    // Half-closed connections are not allowed, so that a caller's disconnect cancels its call.
    let server = server
        .disable_signals()
        .shutdown_timeout(20)
        .keep_alive(Duration::from_secs(75))
        .tcp_nodelay(true)
        .h1_allow_half_closed(false);
    Ok(server.listen(listener)?.run())
}
