//! `muster login` and `muster logout`.

mod saved;

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use axum::http::{StatusCode, Uri};
use clap::Args;
use muster_proto::v1::sign_in_request::{Proof, Redirect};
use muster_proto::v1::users_client::UsersClient;
use muster_proto::{Client, v1};
use muster_security::Secret;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

pub use self::saved::LoginFile;
use crate::connect::{TOKEN_VARIABLE, Target, client_for};
use crate::failure::{Result, bad_input, failed, read_file};
use crate::output::{self, duration, some_of};

const BROWSER_PATIENCE: Duration = Duration::from_secs(600);

#[derive(Args)]
pub struct Login {
    /// Confirm a code in a browser on any other machine
    #[arg(long, conflicts_with_all = ["port", "id_token"])]
    device: bool,
    /// The port on 127.0.0.1 that the browser comes back to, if the provider allows only one [default: any free one]
    #[arg(long, conflicts_with = "id_token")]
    port: Option<u16>,
    /// Show an ID token that you have from the provider already; - is standard input. Such a sign-in is not renewed
    #[arg(long, value_name = "FILE")]
    id_token: Option<PathBuf>,
}

/// For the calls that need no token.
fn stranger(target: &Target) -> Result<Client> {
    client_for(&target.access_with(Some(Secret::from("none")))?)
}

async fn begin(client: &Client, redirect_uri: String) -> Result<v1::PendingSignIn> {
    let begun = client.retry(|connection| {
        let request = v1::BeginSignInRequest { redirect_uri: redirect_uri.clone() };
        async move { UsersClient::new(connection).begin_sign_in(request).await }
    });
    Ok(begun.await?)
}

async fn sign_in(client: &Client, proof: Proof) -> Result<v1::SignInResponse> {
    let answer = client.retry(|connection| {
        let request = v1::SignInRequest { proof: Some(proof.clone()) };
        async move { UsersClient::new(connection).sign_in(request).await }
    });
    Ok(answer.await?)
}

impl Login {
    pub async fn run(self, target: &Target, json: bool) -> Result {
        let (config, ca) = target.settings()?;
        if config.token.is_some() {
            return Err(bad_input(format_args!(
                "you have a token, which commands would use in place of signing in. Take the line `token` out of your \
                 client.yaml, and unset {TOKEN_VARIABLE}"
            )));
        }
        let (file, client) = (LoginFile::of(&config, ca.as_ref())?, stranger(target)?);
        let response = match &self.id_token {
            Some(path) => {
                let id_token = String::from_utf8_lossy(&read_file(path)?).into_owned();
                sign_in(&client, Proof::IdToken(id_token)).await?
            }
            None if self.device => on_another_device(&client).await?,
            None => in_browser(&client, self.port.unwrap_or(0)).await?,
        };
        let record = response.record.clone().unwrap_or_default();
        if response.refresh_token.is_empty() {
            note!("There is no refresh token, so this sign-in ends in {}.", duration(response.lifetime));
        }
        let _lock = file.lock()?;
        file.write(response)?;
        output::show(json, &record, |record| {
            let teams =
                if record.teams.is_empty() { String::new() } else { format!(" of {}", some_of(&record.teams, 8)) };
            say!("Signed in as {}, with the role {}{teams}.", record.holder, record.role);
            match record.unix_user.as_str() {
                "" if record.role == "viewer" => {}
                "" => say!("The provider names no Unix user for you, so you cannot submit jobs."),
                user => say!("Your jobs run as {user}."),
            }
        });
        Ok(())
    }
}

async fn in_browser(client: &Client, port: u16) -> Result<v1::SignInResponse> {
    let listener = TcpListener::bind(("127.0.0.1", port)).await;
    let listener = listener.map_err(|error| failed(format_args!("cannot listen on 127.0.0.1:{port}: {error}")))?;
    let pending = begin(client, format!("http://{}/", listener.local_addr()?)).await?;
    let (expected, (sender, mut queries)) = (format!("state={}", pending.state), mpsc::channel::<String>(1));
    // Any page, and any user of this machine, can reach the port. Only the provider knows the state.
    let take = move |uri: Uri| {
        let query = uri.query().filter(|query| query.split('&').any(|pair| pair == expected));
        std::future::ready(match query {
            Some(query) => {
                _ = sender.try_send(query.to_owned());
                (StatusCode::OK, "You can close this page, and go back to the terminal.")
            }
            None => (StatusCode::BAD_REQUEST, "This is not the answer that `muster login` is waiting for."),
        })
    };
    let pages: axum::Router = axum::Router::new().route("/", axum::routing::get(take));
    tokio::spawn(async move { axum::serve(listener, pages).await });

    note!("Sign in at this address. If this machine has no browser, press Ctrl-C and run `muster login --device`.");
    note!("  {}", pending.url);
    open_browser(&pending.url);
    let query = tokio::time::timeout(BROWSER_PATIENCE, queries.recv()).await.ok().flatten();
    let query = query.ok_or_else(|| failed("the browser did not come back; run `muster login` again"))?;
    sign_in(client, Proof::Redirect(Redirect { pending: Some(pending), query })).await
}

/// If it cannot, the user still has the address.
fn open_browser(url: &str) {
    // An opener would as soon start a program as show a page.
    if !["https://", "http://"].iter().any(|scheme| url.starts_with(*scheme)) {
        return;
    }
    let mut browser = Command::new(std::env::var_os("BROWSER").unwrap_or_else(|| "xdg-open".into()));
    browser.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    std::thread::spawn(move || browser.status());
}

async fn on_another_device(client: &Client) -> Result<v1::SignInResponse> {
    let pending = begin(client, String::new()).await?;
    note!("Open this address on any machine, and enter or confirm the code {}.", pending.user_code);
    note!("  {}", pending.url);
    let (began, mut interval) = (Instant::now(), (pending.interval as u64).max(1));
    while began.elapsed().as_secs_f64() < pending.lifetime {
        tokio::time::sleep(Duration::from_secs(interval)).await;
        let response = sign_in(client, Proof::DeviceCode(pending.device_code.clone())).await?;
        if !response.token.is_empty() {
            return Ok(response);
        }
        interval += if response.slow_down { 5 } else { 0 };
    }
    Err(failed("the code has expired; run `muster login --device` again"))
}

pub async fn logout(target: &Target, json: bool) -> Result {
    let (config, ca) = target.settings()?;
    let file = LoginFile::of(&config, ca.as_ref())?;
    let saved = {
        let _lock = file.lock()?;
        file.read()?.map(|saved| file.remove().map(|()| saved)).transpose()?
    };
    if let Some(saved) = &saved {
        let client = stranger(target)?;
        let revoked = client.retry(|connection| {
            let request = v1::SignOutRequest { token: saved.token.clone() };
            async move { UsersClient::new(connection).sign_out(request).await }
        });
        revoked.await.map_err(|status| {
            failed(format_args!("your token is forgotten here, but is good until it expires: {}", status.message()))
        })?;
    }
    let line = if saved.is_some() { "Signed out." } else { "You were not signed in." };
    output::show(json, &serde_json::json!({ "signed_out": saved.is_some() }), |_| say!("{line}"));
    Ok(())
}
