//! Finds the cluster that a command is meant for.

use std::path::PathBuf;

use clap::Args;
use muster_manifest::ClientConfig;
use muster_proto::Client;

use crate::failure::{Result, bad_input, in_file};

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Target {
    /// The file that lists the replicas [default: ~/.config/muster/client.yaml]
    #[arg(long, global = true, env = "MUSTER_CONFIG", hide_env_values = true, value_name = "FILE")]
    config: Option<std::ffi::OsString>,
    /// The replicas, in place of that file
    #[arg(long, global = true, value_delimiter = ',', value_name = "HOST:PORT,...")]
    server: Vec<String>,
}

impl Target {
    pub fn servers(&self) -> Result<Vec<String>> {
        if !self.server.is_empty() {
            return Ok(self.server.clone());
        }
        let usual =
            || std::env::home_dir().map(|home| home.join(".config/muster/client.yaml")).filter(|path| path.exists());
        let advice =
            "no cluster is given. Set MUSTER_CONFIG to its client.yaml, or start one with `muster dev --dir DIR`";
        let path = self
            .config
            .clone()
            .filter(|path| !path.is_empty())
            .map(PathBuf::from)
            .or_else(usual)
            .ok_or_else(|| bad_input(advice))?;
        Ok(ClientConfig::parse(&std::fs::read(&path).map_err(in_file(&path))?).map_err(in_file(&path))?.servers)
    }

    pub fn client(&self) -> Result<Client> {
        Ok(Client::new(&self.servers()?, &user_name())?)
    }
}

/// Until there is authentication, a user is whoever their shell says that they are.
pub fn user_name() -> String {
    let from_shell =
        ["USER", "LOGNAME"].into_iter().find_map(|name| std::env::var(name).ok().filter(|user| !user.is_empty()));
    from_shell.unwrap_or_else(|| {
        let uid = rustix::process::getuid().as_raw().to_string();
        let accounts = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
        let account = accounts.lines().find(|account| account.split(':').nth(2) == Some(&uid));
        account.and_then(|account| account.split(':').next()).map_or(format!("uid-{uid}"), str::to_owned)
    })
}
