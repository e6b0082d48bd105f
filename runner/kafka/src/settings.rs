//! A pipeline's client properties, as librdkafka wants them.
//!
//! A pipeline is stored and shown, so it only refers to its secrets, in the syntax of Kafka's config providers. They are
//! looked up whenever a client is made, and no message here holds a value.

use std::collections::BTreeMap;
use std::path::Path;

use rdkafka::ClientConfig;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Consumer,
    Producer,
}

/// Those that librdkafka takes as they are.
const COMMON: &str = "bootstrap.servers client.dns.lookup client.id client.rack connections.max.idle.ms \
    enable.ssl.certificate.verification metadata.max.age.ms reconnect.backoff.max.ms reconnect.backoff.ms \
    retry.backoff.max.ms retry.backoff.ms sasl.password sasl.username security.protocol \
    socket.connection.setup.timeout.ms socket.keepalive.enable socket.receive.buffer.bytes socket.send.buffer.bytes \
    socket.timeout.ms ssl.ca.location ssl.ca.pem ssl.certificate.location ssl.certificate.pem ssl.crl.location \
    ssl.key.location ssl.key.password ssl.key.pem ssl.keystore.password";
const CONSUMER: &str = "allow.auto.create.topics check.crcs fetch.max.bytes fetch.min.bytes fetch.wait.max.ms group.id \
    isolation.level max.partition.fetch.bytes queued.max.messages.kbytes queued.min.messages session.timeout.ms";
const PRODUCER: &str = "batch.num.messages batch.size compression.level compression.type linger.ms message.max.bytes \
    partitioner request.timeout.ms retries transaction.timeout.ms";

/// The Java client's names, and librdkafka's other ones.
const RENAMED: [(&str, &str); 10] = [
    ("compression.codec", "compression.type"),
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("max.request.size", "message.max.bytes"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    ("sasl.mechanisms", "sasl.mechanism"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
    ("ssl.keystore.key", "ssl.key.pem"),
    ("ssl.truststore.certificates", "ssl.ca.pem"),
];

const SECRETS: [&str; 4] = ["sasl.password", "ssl.key.password", "ssl.key.pem", "ssl.keystore.password"];
const JAAS: &str = "sasl.jaas.config";
const REFERENCES: &str = "${env:VARIABLE} or ${dir:/mounted/folder:file}";

#[derive(Clone, Debug)]
pub struct Settings {
    properties: BTreeMap<String, String>,
    /// Whether `auto.offset.reset` is `earliest`, if it is given.
    pub starts_earliest: Option<bool>,
    /// `max.poll.records`.
    pub max_records: Option<usize>,
}

impl Settings {
    /// Refuses by name whatever cannot be honoured. It does no I/O.
    pub fn new(role: Role, servers: &str, given: &BTreeMap<String, String>) -> Result<Self, String> {
        let properties = [("bootstrap.servers".to_owned(), servers.to_owned())].into();
        let mut settings = Self { properties, starts_earliest: None, max_records: None };
        for (name, value) in given {
            settings.translate(role, name, value, given).map_err(|why| format!("the Kafka property `{name}` {why}"))?;
        }
        let has = |name| settings.properties.contains_key(name);
        let uses_sasl = settings.get("security.protocol").is_some_and(|name| name.to_lowercase().starts_with("sasl"));
        if uses_sasl && !(has("sasl.mechanism") && (has(JAAS) || has("sasl.username") && has("sasl.password"))) {
            return Err(format!("SASL needs `sasl.mechanism`, and `{JAAS}` or `sasl.username` and `sasl.password`"));
        }
        Ok(settings)
    }

    fn translate(&mut self, role: Role, name: &str, value: &str, all: &BTreeMap<String, String>) -> Result<(), String> {
        let name = RENAMED.iter().find(|(other, _)| *other == name).map_or(name, |(_, ours)| ours);
        let one_of = |allowed: &[&str]| match allowed.iter().any(|one| one.eq_ignore_ascii_case(value)) {
            true => Ok(()),
            false => Err(format!("must be {}", allowed.join(" or "))),
        };
        let is = |store: &str, kind: &str| all.get(store).is_some_and(|given| given.eq_ignore_ascii_case(kind));
        let own = if role == Role::Consumer { CONSUMER } else { PRODUCER };
        match (name, role) {
            _ if COMMON.split(' ').chain(own.split(' ')).any(|known| known == name) => self.set(name, value),
            (JAAS, _) if value.starts_with("${") => self.set(name, value),
            (JAAS, _) => login(value)?.iter().try_for_each(|(name, value)| self.set(name, value)),
            ("sasl.mechanism", _) => {
                one_of(&["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])?;
                self.set(name, &value.to_uppercase())
            }
            ("ssl.endpoint.identification.algorithm", _) => {
                self.set(name, if value.is_empty() { "none" } else { value })
            }
            ("ssl.truststore.type", _) => one_of(&["PEM"]),
            ("ssl.keystore.type", _) => one_of(&["PEM", "PKCS12"]),
            ("ssl.truststore.location", _) if is("ssl.truststore.type", "PEM") => self.set("ssl.ca.location", value),
            ("ssl.keystore.location", _) if is("ssl.keystore.type", "PKCS12") => self.set(name, value),
            ("ssl.keystore.location", _) if is("ssl.keystore.type", "PEM") => {
                self.set("ssl.key.location", value).and(self.set("ssl.certificate.location", value))
            }
            ("ssl.truststore.location" | "ssl.keystore.location", _) => Err(format!(
                "names a JKS store; convert it to PEM, and set `{}`",
                name.replace("location", "type: PEM")
            )),
            ("key.deserializer" | "value.deserializer", Role::Consumer) => {
                one_of(&["org.apache.kafka.common.serialization.ByteArrayDeserializer"])
            }
            ("key.serializer" | "value.serializer", Role::Producer) => {
                one_of(&["org.apache.kafka.common.serialization.ByteArraySerializer"])
            }
            ("request.timeout.ms", Role::Consumer) => self.set("socket.timeout.ms", value),
            // Either way offsets are committed after each checkpoint, which is what both kinds of user are after.
            ("enable.auto.commit", Role::Consumer) => one_of(&["true", "false"]),
            ("auto.offset.reset", Role::Consumer) => {
                self.starts_earliest = Some(value.eq_ignore_ascii_case("earliest"));
                one_of(&["earliest", "latest"])
            }
            ("max.poll.records", Role::Consumer) => {
                self.max_records = value.parse().ok().filter(|records| *records > 0);
                self.max_records.map(drop).ok_or_else(|| "must be a positive number".to_owned())
            }
            ("acks", Role::Producer) => one_of(&["all", "-1"]),
            ("enable.idempotence", Role::Producer) => one_of(&["true"]),
            ("max.in.flight.requests.per.connection", Role::Producer) => {
                one_of(&["1", "2", "3", "4", "5"]).and_then(|()| self.set(name, value))
            }
            _ => Err("is not supported here; remove it".to_owned()),
        }
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        match Reference::parse(value)? {
            Some(_) => {}
            None if SECRETS.contains(&name) => {
                return Err(format!("holds a secret, which would be stored with the job; write {REFERENCES} for it"));
            }
            None if name == "retries" && value == "0" => return Err("must be at least 1".to_owned()),
            None => check(name, value)?,
        }
        self.properties.insert(name.to_owned(), value.to_owned());
        Ok(())
    }

    /// As the pipeline wrote it.
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.properties.get(name).map(String::as_str)
    }

    /// The pipeline's properties over `defaults`, with their secrets as they are now.
    pub(crate) fn resolve(&self, defaults: &[(&str, &str)]) -> Result<ClientConfig, String> {
        let mut config = ClientConfig::new();
        // The OpenSSL that is linked in does not know where this system keeps its CA certificates.
        if self.get("ssl.ca.pem").is_none() {
            config.set("ssl.ca.location", "probe");
        }
        config.set("client.id", "weirline").set("reconnect.backoff.max.ms", "1000");
        config.extend(defaults.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        for (name, value) in &self.properties {
            let mut resolve = || {
                let value = Reference::parse(value)?.map_or_else(|| Ok(value.clone()), Reference::read)?;
                if name == JAAS {
                    config.extend(login(&value)?.map(|(name, value)| (name.to_owned(), value)));
                } else {
                    check(name, &value)?;
                    config.set(name, value);
                }
                Ok(())
            };
            resolve().map_err(|why: String| format!("the property `{name}` {why}"))?;
        }
        Ok(config)
    }
}

/// librdkafka's own message may quote the value.
fn check(name: &str, value: &str) -> Result<(), String> {
    let checked = ClientConfig::new().set(name, value).create_native_config();
    checked.map(drop).map_err(|_| format!("has a value that librdkafka does not take for `{name}`"))
}

enum Reference<'a> {
    Variable(&'a str),
    File(&'a str, &'a str),
}

impl<'a> Reference<'a> {
    fn parse(value: &'a str) -> Result<Option<Self>, String> {
        if !value.contains("${") {
            return Ok(None);
        }
        let inside = value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
        match inside.and_then(|inside| inside.split_once(':')) {
            Some(("env", variable)) => Ok(Some(Self::Variable(variable))),
            Some(("dir", path)) if let Some((folder, file)) = path.rsplit_once(':') => {
                Ok(Some(Self::File(folder, file)))
            }
            _ => Err(format!("has a reference that is not {REFERENCES}, or is only part of the value")),
        }
    }

    /// A Secret that was made with `echo` or an editor ends in a line break that is no part of it.
    fn read(self) -> Result<String, String> {
        let text = match self {
            Self::Variable(name) => {
                std::env::var(name).map_err(|_| format!("needs the variable {name}, which is unset"))
            }
            Self::File(folder, file) => std::fs::read_to_string(Path::new(folder).join(file))
                .map_err(|error| format!("needs the file {folder}/{file}: {error}")),
        };
        Ok(text?.trim_end_matches(['\r', '\n']).to_owned())
    }
}

/// The user and password in a JAAS entry: `Module required username="a" password='b';`.
fn login(entry: &str) -> Result<[(&'static str, String); 2], String> {
    let malformed = || "must name PlainLoginModule or ScramLoginModule, with only `username` and `password`".to_owned();
    let (module, rest) = entry.trim().split_once(char::is_whitespace).ok_or_else(malformed)?;
    let (_flag, mut rest) = rest.trim_start().split_once(char::is_whitespace).ok_or_else(malformed)?;
    let mut options = BTreeMap::new();
    while let Some((name, after)) = rest.split_once('=') {
        let value;
        (value, rest) = word(after.trim_start()).ok_or_else(malformed)?;
        options.insert(name.trim(), value);
    }
    let is_known = module.ends_with(".PlainLoginModule") || module.ends_with(".ScramLoginModule");
    match (options.remove("username"), options.remove("password")) {
        (Some(user), Some(password)) if is_known && options.is_empty() => {
            Ok([("sasl.username", user), ("sasl.password", password)])
        }
        _ => Err(malformed()),
    }
}

/// The value at the start of `text`, quoted or not, and what follows it.
fn word(text: &str) -> Option<(String, &str)> {
    let Some(quote) = text.chars().next().filter(|first| ['"', '\''].contains(first)) else {
        let (word, rest) = text.split_at(text.find(|next: char| next.is_whitespace() || next == ';')?);
        return Some((word.to_owned(), rest));
    };
    let (mut word, mut characters) = (String::new(), text[1..].chars());
    loop {
        match characters.next()? {
            '\\' => word.push(characters.next()?),
            end if end == quote => return Some((word, characters.as_str())),
            other => word.push(other),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(role: Role, given: &[(&str, &str)]) -> Result<Settings, String> {
        Settings::new(role, "b:1", &given.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect())
    }

    #[test]
    fn java_properties_get_the_names_of_librdkafka() {
        let given = [
            ("fetch.max.wait.ms", "7"),
            ("ssl.truststore.type", "PEM"),
            ("ssl.truststore.location", "/ca.pem"),
            ("ssl.endpoint.identification.algorithm", ""),
            (JAAS, "a.ScramLoginModule required\n username='me' password=\"${env:CARGO_PKG_NAME}\";"),
        ];
        let config = settings(Role::Consumer, &given).unwrap().resolve(&[("fetch.wait.max.ms", "1")]).unwrap();
        let names = ["fetch.wait.max.ms", "ssl.ca.location", "ssl.endpoint.identification.algorithm", "sasl.password"];
        assert_eq!(names.map(|name| config.get(name).unwrap()), ["7", "/ca.pem", "none", "weirline-kafka"]);
    }

    #[test]
    fn a_password_may_hold_quotes_and_separators() {
        let [(_, user), (_, password)] =
            login(r#"a.PlainLoginModule required username=me password="a\"b; c=d";"#).unwrap();
        assert_eq!((user.as_str(), password.as_str()), ("me", r#"a"b; c=d"#));
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name_and_without_its_value() {
        for (name, value) in [
            ("sasl.password", "hunter2"),
            (JAAS, "a.PlainLoginModule required username=\"me\" password=\"hunter2\";"),
            (JAAS, "hunter2"),
            ("ssl.keystore.key", "hunter2"),
            ("ssl.truststore.location", "/hunter2.jks"),
            ("sasl.username", "${vault:hunter2}"),
            ("sasl.mechanism", "GSSAPI"),
            ("linger.ms", "hunter2"),
            ("acks", "1"),
            ("transactional.id", "hunter2"),
            ("group.id", "hunter2"),
        ] {
            let message = settings(Role::Producer, &[(name, value)]).unwrap_err();
            assert!(message.contains(&format!("`{name}`")) && !message.contains("hunter2"), "{message}");
        }
    }
}
