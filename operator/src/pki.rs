//! One authority signs a certificate for each job and one for the operator. Only a job's pods hold its key.

use anyhow::Context;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, ObjectMeta};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use weirline_control::OPERATOR_TLS_NAME;

/// The chart's Role names this Secret.
const SECRET: &str = "weirline-ca";

/// In PEM.
pub struct Identity {
    pub ca: String,
    pub certificate: String,
    pub key: String,
}

pub struct Authority {
    certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub async fn load_or_create(secrets: &Api<Secret>) -> anyhow::Result<Self> {
        let secret = match secrets.get_opt(SECRET).await? {
            Some(secret) => secret,
            None => secrets.create(&Default::default(), &Self::new_secret()?).await?,
        };
        Self::from_secret(&secret)
            .with_context(|| format!("the Secret {SECRET} is damaged; delete it to get a new one"))
    }

    pub fn new_secret() -> anyhow::Result<Secret> {
        let key = KeyPair::generate()?;
        let files = [("tls.crt", Self::params().self_signed(&key)?.pem()), ("tls.key", key.serialize_pem())];
        Ok(Secret {
            metadata: ObjectMeta { name: Some(SECRET.into()), ..Default::default() },
            type_: Some("kubernetes.io/tls".into()),
            immutable: Some(true),
            data: Some(files.into_iter().map(|(name, pem)| (name.into(), ByteString(pem.into()))).collect()),
            ..Default::default()
        })
    }

    pub fn from_secret(secret: &Secret) -> anyhow::Result<Self> {
        let file = |name: &str| -> anyhow::Result<String> {
            let bytes = secret.data.as_ref().and_then(|data| data.get(name)).with_context(|| format!("no {name}"))?;
            Ok(String::from_utf8(bytes.0.clone())?)
        };
        let issuer = Issuer::new(Self::params(), KeyPair::from_pem(&file("tls.key")?)?);
        Ok(Self { certificate: file("tls.crt")?, issuer })
    }

    fn params() -> CertificateParams {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "Weirline");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        params
    }

    /// Workers both dial and answer each other.
    pub fn job_identity(&self, tls_name: &str) -> anyhow::Result<Identity> {
        self.issue(tls_name, vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth])
    }

    pub fn operator_client(&self) -> anyhow::Result<ClientConfig> {
        let identity = self.issue(OPERATOR_TLS_NAME, vec![ExtendedKeyUsagePurpose::ClientAuth])?;
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(identity.ca.as_bytes())?)?;
        let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
        Ok(builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_client_auth_cert(
            vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes())?],
            PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?,
        )?)
    }

    fn issue(&self, name: &str, usages: Vec<ExtendedKeyUsagePurpose>) -> anyhow::Result<Identity> {
        let mut params = CertificateParams::new([name.to_owned()])?;
        params.distinguished_name.push(DnType::CommonName, name);
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = usages;
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &self.issuer)?.pem();
        Ok(Identity { ca: self.certificate.clone(), certificate, key: key.serialize_pem() })
    }
}
