//! `sentinel login` and `sentinel logout`.

use std::io::BufRead;
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use actix_web::dev::ServerHandle;
use actix_web::{App, HttpRequest, HttpResponse, HttpServer, web};
use anyhow::{Context, Result, bail};
use sentinel_actors::json::{self, Object, Raw};
use sentinel_actors::oauth::Redirect;
use tokio::sync::{mpsc, oneshot};

use super::Api;
use super::output::{counted, print_json};
use crate::terminal;

const TIMEOUT: Duration = Duration::from_mins(10);

#[derive(clap::Args)]
pub struct Account {
    /// The server's name in the config
    pub server: String,
    /// Act for the agents on this machine that have no key, where each principal has its own account
    #[arg(long)]
    pub local: bool,
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub account: Account,
    /// Only print the address to open
    #[arg(long)]
    no_browser: bool,
}

/// An address that a browser was sent to, and where to tell that browser what came of it.
type Arrival = (String, Option<oneshot::Sender<String>>);

pub async fn login(api: &Api, Options { account: Account { server, .. }, no_browser }: Options) -> Result<ExitCode> {
    let named = || Object::new().with("server", &server);
    let status = api.ask("query($server: String!) { login(serverName: $server) { callbackPort } }", named()).await?;
    let port = Object::open_or_empty(Some(&status)).read("callbackPort").unwrap_or(0);
    let (arrivals, mut arrived) = mpsc::unbounded_channel();
    let (redirect_uri, listener) = listen(port, arrivals.clone())?;
    let start = "mutation($server: String!, $uri: String!) { startLogin(serverName: $server, redirectUri: $uri) }";
    let url: String = json::read(&api.ask(start, named().with("uri", &redirect_uri)).await?).unwrap_or_default();
    let state = Redirect::parse(&url).map_err(anyhow::Error::msg)?.state().to_owned();

    eprintln!(
        "Open this address to sign in. If your browser is on another machine, paste here the address that it ends on."
    );
    terminal::print(&url);
    if !no_browser {
        open_browser(&url);
    }
    std::thread::spawn(move || {
        let lines = std::io::stdin().lock().lines().map_while(Result::ok);
        lines.filter(|line| !line.trim().is_empty()).try_for_each(|line| arrivals.send((line, None)))
    });

    let deadline = tokio::time::Instant::now() + TIMEOUT;
    loop {
        let Ok(Some((address, browser))) = tokio::time::timeout_at(deadline, arrived.recv()).await else {
            bail!("nobody signed in within ten minutes; run the command again");
        };
        // Any page can send a browser here, and must not be able to end the login that way.
        if !Redirect::parse(&address).is_ok_and(|redirect| redirect.state() == state) {
            let problem = "That address does not belong to this login. Sentinel is still waiting for the right one.";
            browser.map_or_else(|| eprintln!("{problem}"), |browser| _ = browser.send(problem.into()));
            continue;
        }
        let finish = "mutation($redirect: String!) { finishLogin(redirect: $redirect) { serverName toolCount error } }";
        let finished = api.ask(finish, Object::new().with("redirect", &address)).await;
        if let Some(browser) = browser {
            let _ = browser.send(match &finished {
                Ok(_) => format!("Signed in to {server}. You can close this page."),
                Err(error) => error.to_string(),
            });
            // A graceful stop lets the browser have its answer.
            listener.stop(true).await;
        }
        return report(api, &server, &finished?);
    }
}

fn report(api: &Api, server: &str, finished: &Raw) -> Result<ExitCode> {
    let result = Object::open_or_empty(Some(finished));
    if let Some(error) = result.string("error") {
        bail!("the login is stored, but {error}");
    }
    match api.wants_json {
        true => print_json(finished),
        false => terminal::print(&format!(
            "Signed in to {server}. It has {}.",
            counted(result.read("toolCount").unwrap_or(0), "tool")
        )),
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns the address that the browser must come back to.
fn listen(port: u16, arrivals: mpsc::UnboundedSender<Arrival>) -> Result<(String, ServerHandle)> {
    let listener = std::net::TcpListener::bind(("127.0.0.1", port))
        .with_context(|| format!("cannot listen on 127.0.0.1:{port}; stop what uses it, or change `callback_port`"))?;
    let (address, arrivals) = (listener.local_addr()?, web::Data::new(arrivals));
    let app = move || App::new().app_data(arrivals.clone()).route("/callback", web::get().to(callback));
    let server = HttpServer::new(app).workers(1).disable_signals().shutdown_timeout(1).listen(listener)?.run();
    let handle = server.handle();
    actix_web::rt::spawn(server);
    Ok((format!("http://{address}/callback"), handle))
}

async fn callback(arrivals: web::Data<mpsc::UnboundedSender<Arrival>>, request: HttpRequest) -> HttpResponse {
    let (browser, answer) = oneshot::channel();
    let _ = arrivals.send((request.query_string().into(), Some(browser)));
    let mut response = HttpResponse::Ok();
    response.content_type("text/plain; charset=utf-8").insert_header(("x-content-type-options", "nosniff"));
    response.force_close().body(answer.await.unwrap_or_default())
}

/// The address is an argument, so no shell reads it. If there is no browser, the printed address is enough.
fn open_browser(url: &str) {
    let opener = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    let _ = std::process::Command::new(opener)
        .arg(url)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn();
}

pub async fn logout(api: &Api, server: &str) -> Result<ExitCode> {
    let logout = "mutation($server: String!) { logout(serverName: $server) { wasSignedIn revoked } }";
    let answer = api.ask(logout, Object::new().with("server", server)).await?;
    let result = Object::open_or_empty(Some(&answer));
    match (result.is_true("wasSignedIn"), result.is_true("revoked")) {
        _ if api.wants_json => print_json(&answer),
        (false, _) => terminal::print(&format!("There was no login to {server}.")),
        (true, true) => terminal::print(&format!("Signed out of {server}.")),
        (true, false) => terminal::print(&format!(
            "Signed out of {server}. Its issuer did not confirm that it revoked the tokens, so remove Sentinel's access there too."
        )),
    }
    Ok(ExitCode::SUCCESS)
}
