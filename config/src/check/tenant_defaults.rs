//! Gives each tenant the keys of `tenant_defaults` that it leaves out, and puts its name in place of `{tenant}`.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use super::{absolute, limits, socket_path, tenant};
use crate::error::{At, Error, Result};
use crate::written::{Config, Id, PoolName, Tenant};

const NAME: &str = "{tenant}";

pub(super) fn apply(config: &Config) -> Result<Cow<'_, Config>> {
    check(&config.tenant_defaults).at(&["tenant_defaults"])?;
    let mut config = Cow::Borrowed(config);
    if !config.tenants.is_empty() {
        let Config { tenants, tenant_defaults, .. } = config.to_mut();
        tenants.iter_mut().for_each(|(name, own)| *own = named(inherit(own, tenant_defaults), name));
    }
    Ok(config)
}

/// A fault in the defaults is shown once and where it is written, rather than in every tenant.
fn check(defaults: &Tenant) -> Result<()> {
    if !defaults.uids.is_empty() {
        return Err(Error::new("tenants cannot share `uids`").hint("give each tenant its own").at(&["uids"]));
    }
    for (key, path) in [("socket", &defaults.socket), ("file", &defaults.file)] {
        if path.as_ref().is_some_and(|path| !path.to_string_lossy().contains(NAME)) {
            let error = Error::new(format!("every tenant would have the same `{key}`"));
            return Err(error.hint(format!("write {NAME} in the path, which stands for each one's name")).at(&[key]));
        }
    }
    let shortest = named(defaults.clone(), "a");
    shortest.socket.iter().try_for_each(|path| socket_path("socket", path).map(drop))?;
    shortest.file.iter().try_for_each(|path| absolute("file", path).map(drop))?;
    shortest.pool.iter().try_for_each(|PoolName(name)| limits::name(name)).at(&["pool"])?;
    tenant::with_limits("", defaults)?;
    tenant::file(defaults, Path::new("")).map(drop)
}

/// A default for a socket or a file is not for a tenant that has none.
fn inherit(own: &Tenant, defaults: &Tenant) -> Tenant {
    let mut all = own.or(defaults);
    if all.socket.is_none() {
        all.group = own.group.clone();
    }
    if all.file.is_none() {
        let Tenant { format, disk_budget, max_age, compress, index, seal, .. } = own.clone();
        all = Tenant { format, disk_budget, max_age, compress, index, seal, ..all };
    }
    all
}

fn named(mut tenant: Tenant, name: &str) -> Tenant {
    for path in tenant.socket.iter_mut().chain(&mut tenant.file) {
        if let Some(text) = path.to_str() {
            *path = PathBuf::from(text.replace(NAME, name));
        }
    }
    if let Some(Id::Name(group)) = &mut tenant.group {
        *group = group.replace(NAME, name);
    }
    if let Some(PoolName(pool)) = &mut tenant.pool {
        *pool = pool.replace(NAME, name);
    }
    tenant
}
