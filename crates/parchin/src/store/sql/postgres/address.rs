//! Where the database is, and how far to trust the way there.
//!
//! Another machine is reached only over TLS, with its certificate and name checked, unless the URL
//! says `sslmode=disable`. No message here repeats the URL, which may hold a password.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::link::cause_of;

pub(super) struct Address {
    pub config: Config,
    pub tls: MakeRustlsConnect,
}

/// libpq's settings for TLS, which the client library leaves to us.
#[derive(Default)]
struct Tls {
    mode: Option<String>,
    roots: Option<String>,
    certificate: Option<String>,
    key: Option<String>,
}

impl Address {
    pub fn parse(url: &str) -> Result<Self, String> {
        let (config, tls) = Self::settings(url)?;
        Ok(Self { tls: MakeRustlsConnect::new(tls.client(config.get_ssl_mode())?), config })
    }

    /// What tells the database at `url` from others, whoever connects to it and how.
    pub fn name(url: &str) -> Result<String, String> {
        let (config, _) = Self::settings(url)?;
        let hosts = config.get_hosts().iter().map(|host| match host {
            Host::Tcp(name) => name.clone(),
            #[cfg(unix)]
            Host::Unix(folder) => folder.display().to_string(),
        });
        let ports = config.get_ports().iter().map(u16::to_string);
        let name = config.get_dbname().or(config.get_user()).map(String::from);
        Ok(hosts.chain(ports).chain(name).collect::<Vec<_>>().join(" "))
    }

    fn settings(url: &str) -> Result<(Config, Tls), String> {
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err("it must look like postgres://USER@HOST/DATABASE".into());
        }
        let (place, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut tls, mut others) = (Tls::default(), Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let setting = match pair.split('=').next() {
                Some("sslmode") => &mut tls.mode,
                Some("sslrootcert") => &mut tls.roots,
                Some("sslcert") => &mut tls.certificate,
                Some("sslkey") => &mut tls.key,
                _ => {
                    others.push(pair);
                    continue;
                }
            };
            *setting = url::form_urlencoded::parse(pair.as_bytes()).next().map(|it| it.1.into());
        }
        let config = format!("{place}?{}", others.join("&")).parse::<Config>();
        let mut config = config.map_err(|error| cause_of(&error))?;
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        let is_local = config.get_hosts().iter().all(is_local)
            && config.get_hostaddrs().iter().all(IpAddr::is_loopback);
        let mode = match tls.mode.as_deref() {
            Some("disable") => SslMode::Disable,
            None | Some("allow" | "prefer") if is_local && tls.roots.is_none() => SslMode::Disable,
            None | Some("allow" | "prefer" | "require" | "verify-ca" | "verify-full") => {
                SslMode::Require
            }
            Some(_) => return Err("`sslmode` must be `verify-full` or `disable`".into()),
        };
        if config.get_application_name().is_none() {
            config.application_name("parchin");
        }
        // Of several hosts, the one that takes writes. One that is silent must leave time for the rest.
        config.target_session_attrs(TargetSessionAttrs::ReadWrite).ssl_mode(mode);
        config.connect_timeout(Duration::from_secs(2));
        Ok((config, tls))
    }
}

impl Tls {
    fn client(&self, mode: SslMode) -> Result<ClientConfig, String> {
        #[expect(deprecated, reason = "ring is the provider that the doors use")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| error.to_string())?;
        let mut roots = RootCertStore::empty();
        let builder = match self.roots.as_deref() {
            _ if mode == SslMode::Disable => builder.with_root_certificates(roots),
            None | Some("system") => {
                builder.with_platform_verifier().map_err(|error| error.to_string())?
            }
            Some(file) => {
                roots.add_parsable_certificates(certificates(file)?);
                builder.with_root_certificates(roots)
            }
        };
        match (&self.certificate, &self.key) {
            (None, None) => Ok(builder.with_no_client_auth()),
            (Some(certificate), Some(key)) => {
                let key = PrivateKeyDer::from_pem_file(key)
                    .map_err(|error| format!("cannot read a key from {key}: {error}"))?;
                let client = builder.with_client_auth_cert(certificates(certificate)?, key);
                client.map_err(|error| format!("`sslcert` and `sslkey` cannot be used: {error}"))
            }
            _ => Err("`sslcert` and `sslkey` go together; give both".into()),
        }
    }
}

fn certificates(file: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(all) if all.is_empty() => Err(format!("{file} holds no certificate in PEM form")),
        read => read.map_err(|error| format!("cannot read certificates from {file}: {error}")),
    }
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        }
        #[cfg(unix)]
        Host::Unix(_) => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machine_is_reached_in_the_clear_unasked() {
        for (url, is_encrypted) in [
            ("postgres://u@db.example/d", true),
            ("postgres://u@db.example/d?sslmode=prefer", true),
            ("postgres://u@localhost,db.example/d", true),
            ("postgres://u@localhost/d?hostaddr=192.0.2.1", true),
            ("postgresql://u@127.0.0.1/d?sslmode=require", true),
            ("postgres://u@db.example/d?connect_timeout=1&sslmode=disable", false),
            ("postgres://u@[::1]:5433/d", false),
            ("postgres://u@localhost/d", false),
        ] {
            let mode = Address::parse(url).unwrap().config.get_ssl_mode();
            assert_eq!(
                mode,
                if is_encrypted { SslMode::Require } else { SslMode::Disable },
                "{url}"
            );
        }
    }

    #[test]
    fn a_wrong_url_is_explained_without_its_password() {
        for (url, cause) in [
            ("mysql://u:hunter2@h/d", "postgres://USER"),
            ("postgres://u:hunter2@h:port/d", "port"),
            ("postgres://u:hunter2@h/d?sslmode=yes", "sslmode"),
            ("postgres://u:hunter2@h/d?sslrootcert=/absent.pem", "/absent.pem"),
            ("postgres://u:hunter2@h/d?sslkey=k.pem", "give both"),
        ] {
            let message = Address::parse(url).err().unwrap();
            assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
        }
    }
}
