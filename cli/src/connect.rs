//! Finds the cluster that a command is meant for, and the token to show it.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use clap::Args;
use muster_manifest::ClientConfig;
use muster_proto::{Access, Client};
use muster_security::{Dialer, Pem, Secret, Tls};

use crate::failure::{Result, bad_input, in_file};
use crate::login::LoginFile;

/// Takes the place of the file's token. It is never passed on to jobs.
pub const TOKEN_VARIABLE: &str = "MUSTER_TOKEN";

#[derive(Args, Clone)]
#[command(next_help_heading = "Global options")]
pub struct Target {
    /// The file with the replicas' addresses and your token [default: ~/.config/muster/client.yaml]
    #[arg(long, global = true, env = "MUSTER_CONFIG", hide_env_values = true, value_name = "FILE")]
    config: Option<std::ffi::OsString>,
    /// The replicas, in place of those in that file
    #[arg(long, global = true, value_delimiter = ',', value_name = "HOST:PORT,...")]
    server: Vec<String>,
}

impl Target {
    pub fn path(&self) -> Option<PathBuf> {
        let usual =
            || std::env::home_dir().map(|home| home.join(".config/muster/client.yaml")).filter(|path| path.exists());
        self.config.clone().filter(|path| !path.is_empty()).map(PathBuf::from).or_else(usual)
    }

    /// The file with the flags and variables that override it, and the authority's certificate read in.
    pub fn settings(&self) -> Result<(ClientConfig, Option<Pem>)> {
        let (mut config, ca) = match self.path() {
            Some(path) => {
                let config =
                    ClientConfig::parse(&std::fs::read(&path).map_err(in_file(&path))?).map_err(in_file(&path))?;
                let ca = config.ca.as_ref().map(|ca| Pem::from_setting(ca, path.parent().unwrap_or(Path::new(""))));
                (config, ca)
            }
            None if !self.server.is_empty() => Default::default(),
            None => {
                return Err(bad_input(
                    "no cluster is given. Set MUSTER_CONFIG to its client.yaml, or start one with `muster dev --dir \
                     DIR`",
                ));
            }
        };
        if !self.server.is_empty() {
            config.servers.clone_from(&self.server);
        }
        config.token = std::env::var(TOKEN_VARIABLE).ok().filter(|token| !token.is_empty()).or(config.token);
        Ok((config, ca))
    }

    /// With `token` in place of the usual one.
    pub fn access_with(&self, token: Option<Secret>) -> Result<Access> {
        let (config, ca) = self.settings()?;
        let plain = if config.plaintext { Dialer::Plaintext } else { Dialer::Loopback };
        let dialer = ca.clone().map(|ca| Tls::new(ca, None)).transpose().map_err(bad_input)?.map_or(plain, Dialer::Tls);
        let advice = || {
            bad_input(format_args!(
                "no token is given. Run `muster login`, ask an admin for a client.yaml with one, or set \
                 {TOKEN_VARIABLE}"
            ))
        };
        let token = match token.or(config.token.as_deref().map(Secret::from)) {
            Some(token) => token,
            None => LoginFile::of(&config, ca.as_ref())?.resume(&config.servers, &dialer)?.ok_or_else(advice)?,
        };
        Ok(Access { token, servers: config.servers, dialer })
    }

    pub fn access(&self) -> Result<Access> {
        self.access_with(None)
    }

    pub fn client(&self) -> Result<Client> {
        client_for(&self.access()?)
    }
}

/// Someone at a terminal hears soon that the cluster does not answer.
pub fn client_for(access: &Access) -> Result<Client> {
    let (client, is_watched) = (Client::new(access)?, std::io::stderr().is_terminal());
    Ok(if is_watched { client.telling_of_wait(|why| note!("muster: {why}. Still trying")) } else { client })
}

/// The Unix user who runs this command.
pub fn user_name() -> String {
    let uid = nix::unistd::getuid();
    nix::unistd::User::from_uid(uid).ok().flatten().map_or(format!("uid-{uid}"), |user| user.name)
}
