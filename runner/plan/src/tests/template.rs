use super::*;

fn render(template: &str) -> Result<String, String> {
    let parameters = [("input", "a&b/*.json"), ("keys", "x,y")].map(|(k, v)| (k.to_owned(), v.to_owned()));
    crate::render(&[template, "{% if input and keys %}{% endif %}"].concat(), &parameters.into())
        .map_err(|error| error.to_string())
}

#[track_caller]
fn refused(template: &str, parts: &[&str]) {
    let error = render(template).unwrap_err();
    assert!(parts.iter().all(|part| error.contains(part)), "{error}");
}

#[test]
fn parameters_are_filled_in_unescaped() {
    assert_eq!(render("p: {{ input }} {{ n | default(3) }}").unwrap(), "p: a&b/*.json 3");
    assert_eq!(render("{% for k in keys.split(',') %}{{ k.upper() }};{% endfor %}").unwrap(), "X;Y;");
}

#[test]
fn tojson_keeps_any_parameter_one_yaml_value() {
    let value = "it's: \"x\" #\n- y";
    let text = crate::render("{{ v | tojson }}", &BTreeMap::from([("v".to_owned(), value.to_owned())])).unwrap();
    assert_eq!(crate::yaml::parse(&text).unwrap().text("").unwrap(), value);
}

#[test]
fn opening_comments_are_hidden_from_jinja_but_keep_their_lines() {
    assert_eq!(render("\u{feff}# needs {{ this }}\r\n\na: 1").unwrap(), "\n\na: 1");
}

#[test]
fn an_undefined_name_says_how_to_pass_it() {
    refused("# x\na: 1\nb: {{ output }}", &["line 3", "--param output=VALUE", "spec.graph.parameters"]);
    refused("{{ inptu | upper }}", &["--param inptu=VALUE", "a parameter `input`"]);
    refused("{% if flag %}x{% endif %}", &["--param flag=VALUE"]);
    refused("{{ job.name }}", &["--param job=VALUE"]);
}

#[test]
fn what_needs_python_or_files_is_refused_by_name() {
    refused("{{ datetime.datetime.now() }}", &["`datetime` is not supported"]);
    refused("{% include 'other.yaml' %}", &["`include`"]);
    refused("a: {{ 1 +", &["line 1", "raw"]);
}

#[test]
fn runaway_loops_are_stopped() {
    refused("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", &["loops too long"]);
    refused("{% for a in range(9999) %}{{ 'x' * 1000 }}{% endfor %}", &["4 MiB"]);
}
