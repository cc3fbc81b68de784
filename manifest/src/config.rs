//! Teams, pools and policy settings, as `muster apply` takes them.

use muster_ledger::{Config, ConfigChange, MilliGpus, Pool, Quota, Team};

use crate::fields::{Field, Fields};
use crate::{Error, yaml};

pub(crate) const CONFIG_KEYS: &[&str] = &["teams", "pools", "policy"];
const TEAM_KEYS: &[&str] =
    &["name", "parent", "quota", "weight", "lend_limit", "borrow_limit", "pools", "max_priority", "user_limit"];

/// Also returns whether the file lists nodes, as a simulator's cluster file does. Live nodes join by themselves.
pub fn read_config(bytes: &[u8]) -> Result<(ConfigChange, bool), Error> {
    let document = yaml::parse(bytes)?;
    let fields = Fields::of_document(&document, &[CONFIG_KEYS, &["nodes"]])?;
    Ok((read_change(&fields)?.0, fields.field("nodes").is_some()))
}

/// The change, and what it makes of a new cluster.
pub(crate) fn read_change(fields: &Fields) -> Result<(ConfigChange, Config), Error> {
    let change = ConfigChange {
        teams: fields.field("teams").map(|_| fields.each("teams", read_team)).transpose()?,
        pools: fields.field("pools").map(|_| fields.each("pools", read_pool)).transpose()?,
        policy: fields
            .field("policy")
            .map(Field::entries)
            .transpose()?
            .into_iter()
            .flatten()
            .map(read_setting)
            .collect::<Result<_, _>>()?,
    };
    let config = Config::default().changed(&change).map_err(|fault| fields.locate(fault))?;
    Ok((change, config))
}

fn read_setting(setting: Field) -> Result<(String, String), Error> {
    let values: Vec<String> = setting.items().map(Field::scalar).collect::<Result<_, _>>()?;
    Ok((setting.key.to_owned(), values.join(",")))
}

fn read_team(team: Field) -> Result<Team, Error> {
    let fields = team.fields(&[TEAM_KEYS])?;
    let quota = match fields.field("quota") {
        Some(quota) if quota.is_map() => Some(Quota::ByModel(fields.map("quota")?)),
        _ => fields.get("quota")?.map(Quota::Total),
    };
    let weight = |weight: Field| {
        let thousandths = weight.scalar::<MilliGpus>().ok().and_then(|weight| u32::try_from(weight.0).ok());
        thousandths.ok_or_else(|| weight.error("must be a number from 0 to 1000000, with at most three decimals"))
    };
    Ok(Team {
        name: fields.require("name")?,
        parent: fields.get("parent")?,
        quota,
        weight: fields.field("weight").map_or(Ok(1000), weight)?,
        lend_limit: fields.get("lend_limit")?,
        borrow_limit: fields.get("borrow_limit")?,
        pools: fields.list("pools")?,
        max_priority: fields.get("max_priority")?,
        user_limit: fields.get("user_limit")?,
    })
}

fn read_pool(pool: Field) -> Result<Pool, Error> {
    let fields = pool.fields(&[&["name", "default_time_limit", "max_time_limit"]])?;
    Ok(Pool {
        name: fields.require("name")?,
        default_time_limit: fields.get("default_time_limit")?,
        max_time_limit: fields.get("max_time_limit")?,
    })
}
