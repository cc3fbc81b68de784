//! `client.yaml`, which tells clients where the replicas are.

use crate::fields::Fields;
use crate::{Error, yaml};

pub struct ClientConfig {
    pub servers: Vec<String>,
}

impl ClientConfig {
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let document = yaml::parse(bytes)?;
        match Fields::of_document(&document, &[&["servers"]])?.list("servers")? {
            servers if servers.is_empty() => {
                Err(Error::new(document.line, "servers", "must list the replicas, each as HOST:PORT"))
            }
            servers => Ok(Self { servers }),
        }
    }
}
