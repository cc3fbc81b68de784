//! `muster token` and `muster whoami`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use muster_ledger::{Span, counted};
use muster_manifest::ClientConfig;
use muster_proto::v1::revoke_tokens_request::Which;
use muster_proto::{Client, call, v1};
use muster_security::{ClusterKey, Purpose, Secret, write_private};

use crate::connect::{Target, client_for};
use crate::failure::{Result, bad_input, in_file};
use crate::output::{self, optional, some_of, time};

#[derive(Subcommand)]
pub enum Tokens {
    /// Make a token. It is shown once, and only its hash is kept
    Create(Create),
    /// List the tokens
    List {
        /// Include nodes' own
        #[arg(short, long)]
        all: bool,
    },
    /// End tokens at once. Jobs that were submitted with them go on
    Revoke(Revoke),
}

#[derive(Args)]
pub struct Create {
    /// Whose it is. This name goes on their jobs and in the audit trail
    user: String,
    /// What it may do [default: member with --team, join with --node]
    #[arg(
        long,
        value_parser = ["viewer", "member", "admin", "join", "bridge", "monitor"],
        required_unless_present_any = ["team", "node"],
    )]
    role: Option<String>,
    /// The teams of a member. The teams below them count too
    #[arg(long, value_delimiter = ',', value_name = "TEAM")]
    team: Vec<String>,
    /// The nodes that a join token may bring in, such as gpu-7 or 'gpu-*' [default: '*']
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    node: Vec<String>,
    /// The Kubernetes cluster that a bridge or a monitor speaks for
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Who its jobs run as on the nodes [default: the user]
    #[arg(long, value_name = "NAME")]
    unix_user: Option<String>,
    /// Let that be root
    #[arg(long)]
    allow_root: bool,
    /// How long it lasts
    #[arg(long, value_name = "DURATION", default_value = "90d")]
    lifetime: Span,
    /// Write a whole client.yaml to hand over, in place of showing the token
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Ask with the cluster's key, when no admin has a token
    #[arg(long, value_name = "cluster.key")]
    key: Option<PathBuf>,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Revoke {
    /// One token, by the id that `muster token list` shows
    id: Option<String>,
    /// All of this user's
    #[arg(long)]
    user: Option<String>,
    /// This node's own, so that a new agent can join under its name
    #[arg(long)]
    node: Option<String>,
}

#[derive(serde::Serialize)]
struct Created {
    #[serde(flatten)]
    record: v1::Token,
    token: Option<String>,
}

fn show(tokens: &[v1::Token]) {
    let row = |token: &v1::Token| {
        let has_expired = |at: f64| at <= jiff::Timestamp::now().as_second() as f64;
        let expires = token.expires.map(|at| time(at) + if has_expired(at) { " (expired)" } else { "" });
        let runs_as = token.unix_user.clone() + if token.allow_root { " (may be root)" } else { "" };
        [
            token.id.clone(),
            token.holder.clone(),
            token.role.clone(),
            some_of(
                token
                    .teams
                    .iter()
                    .chain(&token.nodes)
                    .chain([&token.cluster].into_iter().filter(|name| !name.is_empty())),
                6,
            ),
            runs_as,
            optional(expires),
        ]
    };
    output::table(&["ID", "HOLDER", "ROLE", "FOR", "RUNS AS", "EXPIRES"], tokens.iter().map(row));
}

pub async fn who_am_i(client: &Client, json: bool) -> Result {
    output::show(json, &call!(client, who_am_i, v1::WhoAmIRequest {}).await?, |token| {
        show(std::slice::from_ref(token))
    });
    Ok(())
}

impl Tokens {
    pub async fn run(self, target: &Target, json: bool) -> Result {
        match self {
            Self::Create(create) => create.run(target, json).await?,
            Self::List { all } => {
                let mut tokens = call!(target.client()?, list_tokens, v1::ListTokensRequest {}).await?.tokens;
                tokens.retain(|token| all || token.role != "node");
                output::show(json, &tokens, |tokens| show(tokens));
            }
            Self::Revoke(Revoke { id, user, node }) => {
                let which = id.map(Which::Id).or(user.map(Which::User)).or(node.map(Which::Node));
                let revoked = call!(target.client()?, revoke_tokens, v1::RevokeTokensRequest { which }).await?.tokens;
                if revoked.is_empty() {
                    return Err(bad_input("no such token is in force; `muster token list --all` shows those that are"));
                }
                output::show(json, &revoked, |revoked| {
                    say!("Revoked {}.", counted(revoked.len(), "token"));
                    if revoked.iter().any(|token| token.role == "node") {
                        say!("An agent that still has a good join token joins again. To keep it out, revoke that too.");
                    }
                });
            }
        }
        Ok(())
    }
}

impl Create {
    async fn run(self, target: &Target, json: bool) -> Result {
        if let Some(path) = self.output.as_ref().filter(|path| path.exists()) {
            return Err(in_file(path)("is there already, and may hold the only copy of a token; choose another file"));
        }
        let key = self.key.as_deref().map(ClusterKey::read).transpose().map_err(bad_input)?;
        let client = client_for(&target.access_with(key.map(|key| key.secret(Purpose::Recovery)))?)?;
        let role = self.role.unwrap_or_else(|| if self.team.is_empty() { "join" } else { "member" }.to_owned());
        let runs_jobs = matches!(role.as_str(), "member" | "admin") && (self.user != "root" || self.allow_root);
        let token = v1::Token {
            unix_user: self.unix_user.or(runs_jobs.then(|| self.user.clone())).unwrap_or_default(),
            nodes: if role == "join" && self.node.is_empty() { vec!["*".to_owned()] } else { self.node },
            holder: self.user,
            role,
            teams: self.team,
            cluster: self.cluster.unwrap_or_default(),
            allow_root: self.allow_root,
            ..Default::default()
        };
        let secret = Secret::generate();
        // Before the token exists, so that a file that cannot be written leaves none behind.
        if let Some(path) = &self.output {
            let (config, ca) = target.settings()?;
            let config = ClientConfig {
                token: Some(secret.expose().to_owned()),
                ca: ca.map(|ca| ca.read()).transpose()?,
                ..config
            };
            write_private(path, config.to_yaml(), true).map_err(in_file(path))?;
        }
        let request = v1::CreateTokenRequest {
            token: Some(token),
            secret_sha256: secret.hash_text(),
            lifetime: Some(self.lifetime.as_seconds()),
        };
        let record = call!(client, create_token, request).await;
        let record = record.inspect_err(|_| self.output.iter().for_each(|path| _ = std::fs::remove_file(path)))?;
        let created = Created { record, token: self.output.is_none().then(|| secret.expose().to_owned()) };
        output::show(json, &created, |Created { record, token }| {
            let made = format!(
                "Made {} token {} for {}, until {}.",
                record.role,
                record.id,
                record.holder,
                optional(record.expires.map(time))
            );
            match (token, &self.output) {
                (_, Some(path)) => say!("{made} It is in {}.", path.display()),
                (token, None) => {
                    note!("{made} It will not be shown again.");
                    say!("{}", optional(token.as_ref()));
                }
            }
        });
        Ok(())
    }
}
