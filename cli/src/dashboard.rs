//! `muster dashboard`.

use clap::Args;
use muster_proto::{Client, call, v1};
use muster_security::Secret;

use crate::connect::{Target, client_for};
use crate::failure::{Result, failed};
use crate::output;

#[derive(Args)]
pub struct Dashboard {
    /// Leave your token out, for a link that you can pass on
    #[arg(long)]
    no_token: bool,
}

impl Dashboard {
    pub async fn run(self, target: &Target, json: bool) -> Result {
        let access = target.access()?;
        let url = link(&client_for(&access)?, &access.servers, (!self.no_token).then_some(&access.token)).await?;
        output::show(json, &serde_json::json!({ "url": url }), |_| say!("{url}"));
        if !self.no_token {
            note!("The link holds your token, so keep it to yourself. With --no-token it is safe to share.");
        }
        Ok(())
    }
}

/// To the dashboard of a replica that has just answered.
pub async fn link(client: &Client, servers: &[String], token: Option<&Secret>) -> Result<String> {
    let status = call!(client, get_status, v1::GetStatusRequest {}).await?;
    if status.dashboard.is_empty() {
        return Err(failed(format_args!(
            "the replicas run Muster {}, with no dashboard; upgrade them",
            status.version
        )));
    }
    Ok(url(&origin(&status, servers), token))
}

/// If the replicas are reached by other addresses than their own, as through a tunnel, a browser needs those too.
fn origin(status: &v1::Status, servers: &[String]) -> String {
    let addresses = || status.replicas.iter().map(|replica| &replica.address);
    let is_direct = addresses().any(|address| servers.contains(address));
    match (status.dashboard.split_once("://"), servers.first()) {
        (Some((scheme, own)), Some(given)) if !is_direct && addresses().any(|address| address == own) => {
            format!("{scheme}://{given}")
        }
        _ => status.dashboard.clone(),
    }
}

/// The token goes in the fragment, which a browser sends to no server or proxy.
fn url(origin: &str, token: Option<&Secret>) -> String {
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"-_.".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    let fragment = token.map(|token| format!("#token={}", String::from_iter(token.expose().bytes().map(escape))));
    format!("{}/{}", origin.trim_end_matches('/'), fragment.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_goes_through_the_tunnel_that_the_command_used() {
        let origin_of = |dashboard: &str, given: &str| {
            let replicas =
                ["a:1", "b:1"].map(|address| v1::ReplicaStatus { address: address.into(), ..Default::default() });
            let status = v1::Status { dashboard: dashboard.into(), replicas: replicas.into(), ..Default::default() };
            origin(&status, &[given.into()])
        };
        assert_eq!(origin_of("https://a:1", "localhost:2"), "https://localhost:2");
        assert_eq!(origin_of("https://a:1", "b:1"), "https://a:1");
        assert_eq!(origin_of("https://proxy", "localhost:2"), "https://proxy");
    }

    #[test]
    fn any_token_survives_being_put_in_a_link() {
        assert_eq!(url("https://a:1/", Some(&Secret::from("m_1+&="))), "https://a:1/#token=m_1%2B%26%3D");
        assert_eq!(url("https://a:1", None), "https://a:1/");
    }
}
