//! Compute Engine's machine types.
//!
//! One table yields both the parser and the CRD's CEL rules, so the operator and the API server agree. A name that
//! starts like one of these series must be a real type; every other name is left to the chart's catalogue.

use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    pub milli_cpu: u32,
    pub memory_mib: u32,
}

/// A series, its class, hundredths of a GiB for each vCPU, and the vCPU counts on offer.
const PREDEFINED: &[(&str, &str, u32, &[u32])] = &[
    ("n1", "standard", 375, &[1, 2, 4, 8, 16, 32, 64, 96]),
    ("n1", "highmem", 650, &[2, 4, 8, 16, 32, 64, 96]),
    ("n1", "highcpu", 90, &[2, 4, 8, 16, 32, 64, 96]),
    ("n2", "standard", 400, &[2, 4, 8, 16, 32, 48, 64, 80, 96, 128]),
    ("n2", "highmem", 800, &[2, 4, 8, 16, 32, 48, 64, 80, 96]),
    ("n2", "highmem", 675, &[128]),
    ("n2", "highcpu", 100, &[2, 4, 8, 16, 32, 48, 64, 80, 96]),
    ("n2d", "standard", 400, &[2, 4, 8, 16, 32, 48, 64, 80, 96, 128, 224]),
    ("n2d", "highmem", 800, &[2, 4, 8, 16, 32, 48, 64, 80, 96]),
    ("n2d", "highcpu", 100, &[2, 4, 8, 16, 32, 48, 64, 80, 96, 128, 224]),
    ("n4", "standard", 400, &[2, 4, 8, 16, 32, 48, 64, 80]),
    ("n4", "highmem", 800, &[2, 4, 8, 16, 32, 48, 64, 80]),
    ("n4", "highcpu", 200, &[2, 4, 8, 16, 32, 48, 64, 80]),
    ("e2", "standard", 400, &[2, 4, 8, 16, 32]),
    ("e2", "highmem", 800, &[2, 4, 8, 16]),
    ("e2", "highcpu", 100, &[2, 4, 8, 16, 32]),
    ("c2", "standard", 400, &[4, 8, 16, 30, 60]),
    ("c3", "standard", 400, &[4, 8, 22, 44, 88, 176]),
    ("c3", "highmem", 800, &[4, 8, 22, 44, 88, 176]),
    ("c3", "highcpu", 200, &[4, 8, 22, 44, 88, 176]),
    ("t2d", "standard", 400, &[1, 2, 4, 8, 16, 32, 48, 60]),
    ("t2a", "standard", 400, &[1, 2, 4, 8, 16, 32, 48]),
];

/// These get the CPU that they can sustain.
const SHARED_CORE: &[(&str, &str, Size)] = &[
    ("e2", "micro", Size { milli_cpu: 250, memory_mib: 1024 }),
    ("e2", "small", Size { milli_cpu: 500, memory_mib: 2048 }),
    ("e2", "medium", Size { milli_cpu: 1000, memory_mib: 4096 }),
    ("f1", "micro", Size { milli_cpu: 200, memory_mib: 614 }),
    ("g1", "small", Size { milli_cpu: 500, memory_mib: 1740 }),
];

/// Types named `PREFIX` + `VCPUS-MIB`.
struct Custom {
    prefix: &'static str,
    allows_vcpus: fn(u32) -> bool,
    vcpus_in_words: &'static str,
    /// The least and the most memory for each vCPU, in hundredths of a GiB.
    memory: (u32, u32),
    /// Whether the suffix `-ext` lifts the ceiling on memory.
    extends: bool,
}

const MAX_CUSTOM_VCPUS: u32 = 96;
const MEMORY_STEP_MIB: u32 = 256;

const CUSTOM: &[Custom] = &[
    Custom {
        prefix: "custom-",
        allows_vcpus: |n| n == 1 || n.is_multiple_of(2),
        vcpus_in_words: "1 or an even number up to 96",
        memory: (90, 650),
        extends: true,
    },
    Custom {
        prefix: "n2-custom-",
        allows_vcpus: |n| n <= 80 && n.is_multiple_of(if n <= 32 { 2 } else { 4 }),
        vcpus_in_words: "an even number up to 32 or a multiple of 4 up to 80",
        memory: (50, 800),
        extends: true,
    },
    Custom {
        prefix: "n2d-custom-",
        allows_vcpus: |n| matches!(n, 2 | 4 | 8) || n.is_multiple_of(16),
        vcpus_in_words: "2, 4, 8 or a multiple of 16 up to 96",
        memory: (50, 800),
        extends: true,
    },
    Custom {
        prefix: "e2-custom-",
        allows_vcpus: |n| n <= 32 && n.is_multiple_of(2),
        vcpus_in_words: "an even number up to 32",
        memory: (50, 800),
        extends: false,
    },
];

impl Custom {
    fn vcpu_counts(&self) -> Vec<u32> {
        (1..=MAX_CUSTOM_VCPUS).filter(|&n| (self.allows_vcpus)(n)).collect()
    }

    fn size(&self, name: &str) -> Option<Size> {
        let numbers = name.strip_prefix(self.prefix)?;
        let extended = numbers.strip_suffix("-ext").filter(|_| self.extends);
        let (vcpus, mib) = extended.unwrap_or(numbers).split_once('-')?;
        let (vcpus, mib): (u32, u32) = (vcpus.parse().ok()?, mib.parse().ok()?);
        let against = |per_vcpu: u32| (u64::from(mib) * 100).cmp(&u64::from(vcpus * per_vcpu * 1024));
        let valid = self.vcpu_counts().contains(&vcpus)
            && mib.is_multiple_of(MEMORY_STEP_MIB)
            && against(self.memory.0).is_ge()
            && (extended.is_some() || against(self.memory.1).is_le());
        valid.then(|| Size { milli_cpu: vcpus * 1000, memory_mib: mib })
    }

    fn cel_rule(&self) -> Value {
        let Self { prefix, vcpus_in_words, memory: (least, most), .. } = self;
        let (suffix, or_more) = if self.extends { ("(-ext)?", ", or more with the suffix -ext") } else { ("", "") };
        let at = prefix.matches('-').count();
        let (vcpus, mib) = (format!("int(self.split('-')[{at}])"), format!("int(self.split('-')[{}])", at + 1));
        json!({
            "rule": format!(
                "!self.startsWith('{prefix}') || (self.matches('^{prefix}[0-9]{{1,2}}-[0-9]{{1,7}}{suffix}$') \
                 && {vcpus} in {:?} && {mib} % {MEMORY_STEP_MIB} == 0 && {mib} * 100 >= {vcpus} * {least} * 1024 \
                 && (self.endsWith('-ext') || {mib} * 100 <= {vcpus} * {most} * 1024))",
                self.vcpu_counts(),
            ),
            "message": format!(
                "must be {prefix}VCPUS-MIB, where VCPUS is {vcpus_in_words}, and MIB is a multiple of \
                 {MEMORY_STEP_MIB} that gives each vCPU {} to {} GiB{or_more}",
                f64::from(*least) / 100.0,
                f64::from(*most) / 100.0,
            ),
        })
    }
}

/// Every type that is not custom.
pub fn named() -> impl Iterator<Item = (String, Size)> {
    let predefined = PREDEFINED.iter().flat_map(|&(series, class, memory, counts)| {
        counts.iter().map(move |&vcpus| {
            let size = Size { milli_cpu: vcpus * 1000, memory_mib: vcpus * memory * 1024 / 100 };
            (format!("{series}-{class}-{vcpus}"), size)
        })
    });
    predefined.chain(SHARED_CORE.iter().map(|&(series, class, size)| (format!("{series}-{class}"), size)))
}

/// The size of a Compute Engine type, if there is one of this name.
pub fn size(name: &str) -> Option<Size> {
    let named = named().find_map(|(known, size)| (known == name).then_some(size));
    named.or_else(|| CUSTOM.iter().find_map(|custom| custom.size(name)))
}

fn series() -> Vec<&'static str> {
    let mut all: Vec<_> = PREDEFINED.iter().map(|row| row.0).chain(SHARED_CORE.iter().map(|row| row.0)).collect();
    all.sort_unstable();
    all.dedup();
    all
}

/// Whether the API server accepts this name only if it is a Compute Engine type.
pub fn is_reserved(name: &str) -> bool {
    name.split_once('-').is_some_and(|(first, _)| first == "custom" || series().contains(&first))
}

pub(crate) fn cel_rules() -> Vec<Value> {
    let by_series = series().into_iter().map(|series| {
        let prefix = format!("{series}-");
        let names: Vec<_> = named().map(|(name, _)| name).filter(|name| name.starts_with(&prefix)).collect();
        let mut rule = format!("!self.startsWith('{prefix}') || self in ['{}']", names.join("', '"));
        let mut allowed = in_brief(&names);
        if let Some(custom) = CUSTOM.iter().find(|custom| custom.prefix.starts_with(&prefix)) {
            rule += &format!(" || self.startsWith('{}')", custom.prefix);
            allowed.push(format!("{}VCPUS-MIB", custom.prefix));
        }
        json!({"rule": rule, "message": format!("the {series} machine types are {}", allowed.join(", "))})
    });
    by_series.chain(CUSTOM.iter().map(Custom::cel_rule)).collect()
}

/// Folds `e2-highmem-2` and `e2-highmem-4` into `e2-highmem-{2, 4}`.
fn in_brief(names: &[String]) -> Vec<String> {
    let parts: Vec<_> = names.iter().filter_map(|name| name.rsplit_once('-')).collect();
    let fold = |alike: &[(&str, &str)]| match alike {
        [(stem, end)] => format!("{stem}-{end}"),
        _ => format!("{}-{{{}}}", alike[0].0, alike.iter().map(|part| part.1).collect::<Vec<_>>().join(", ")),
    };
    parts.chunk_by(|a, b| a.0 == b.0).map(fold).collect()
}

/// A CEL expression for the vCPUs of the type in `field`, or 1 where the name does not say.
pub(crate) fn vcpus_in_cel(field: &str) -> String {
    format!(
        "({field}.matches('^(custom|({})-[a-z]+)-[0-9]{{1,3}}(-|$)') ? int({field}.find('-[0-9]+').substring(1)) : 1)",
        series().join("|"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_have_compute_engines_sizes() {
        for (name, milli_cpu, memory_mib) in [
            ("n1-standard-1", 1000, 3840),
            ("n1-highmem-2", 2000, 13 * 1024),
            ("n1-highcpu-2", 2000, 1843),
            ("n2-highmem-4", 4000, 32 * 1024),
            ("n2-highmem-128", 128_000, 864 * 1024),
            ("n2d-highcpu-224", 224_000, 224 * 1024),
            ("c3-highcpu-22", 22_000, 44 * 1024),
            ("t2a-standard-1", 1000, 4096),
            ("e2-micro", 250, 1024),
            ("custom-1-1024", 1000, 1024),
            ("custom-2-15360-ext", 2000, 15360),
            ("n2-custom-6-3072", 6000, 3072),
            ("n2-custom-2-32768-ext", 2000, 32768),
        ] {
            assert_eq!(size(name), Some(Size { milli_cpu, memory_mib }), "{name}");
        }
    }

    #[test]
    fn types_that_compute_engine_lacks_are_refused() {
        for name in [
            "n1-highmem-1",
            "n2-standard-3",
            "n2-highcpu-128",
            "e2-highmem-32",
            "c2-highmem-4",
            "n2-custom-1-1024",
            "n2-custom-34-34816",
            "n2d-custom-34-34816",
            "e2-custom-32-1024",
            "e2-custom-2-32768-ext",
            "custom-2-15360",
            "custom-2-2000",
            "custom-1-768",
            "custom-0-0",
            "custom-4294967295-4294967040",
        ] {
            assert_eq!(size(name), None, "{name}");
            assert!(is_reserved(name), "{name}");
        }
    }

    #[test]
    fn other_names_are_left_to_the_catalogue() {
        assert!(!is_reserved("gpu-large") && !is_reserved("n2") && !is_reserved("c4-standard-4"));
    }
}
