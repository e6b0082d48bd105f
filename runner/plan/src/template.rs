//! Jinja, which turns a template into the text of a pipeline before any of it is read as YAML.

use std::collections::{BTreeMap, HashSet};
use std::io::Cursor;

use itertools::Itertools;
use minijinja::{Environment, ErrorKind, UndefinedBehavior};

use crate::error::{Error, Result};
use crate::yaml::{self, MAX_BYTES};

/// Template instructions. It ends a runaway loop that writes nothing.
const FUEL: u64 = 5_000_000;

/// Fills in a template. A name that is not among the `parameters` is an error, and so is a parameter that it never
/// mentions.
pub fn render(template: &str, parameters: &BTreeMap<String, String>) -> Result<String> {
    let source = blank_leading_comments(yaml::checked_text(template)?);
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.set_fuel(Some(FUEL));
    // Release builds name the undefined variable only in this mode.
    environment.set_debug(true);

    let mut buffer = vec![0; MAX_BYTES];
    let mut output = Cursor::new(buffer.as_mut_slice());
    let located = |error: minijinja::Error| Error { line: error.line(), ..Error::new(explain(&error, parameters)) };
    let template = environment.template_from_str(&source).map_err(located)?;
    template.render_captured_to(parameters.clone(), &mut output).map_err(located)?;
    check_mentioned(&source, template.undeclared_variables(false), parameters)?;
    let length = output.position() as usize;
    Ok(String::from_utf8_lossy(&buffer[..length]).into_owned())
}

/// A misspelt parameter would otherwise leave a `default` in force without a word.
fn check_mentioned(source: &str, variables: HashSet<String>, parameters: &BTreeMap<String, String>) -> Result<()> {
    // The variables leave out a name that the template also sets, as in `{% set day = day | default(1) %}`.
    let statements = source.split("{%").skip(1).filter_map(|rest| Some(rest.split_once("%}")?.0));
    let words: HashSet<_> =
        statements.flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_')).collect();
    let is_unused = |name: &&String| !variables.contains(*name) && !words.contains(name.as_str());
    let Some(unused) = parameters.keys().find(is_unused) else { return Ok(()) };
    let advice = match weirline_expr::suggest(unused, variables.iter().map(String::as_str).sorted()) {
        Some(close) => format!("did you mean `{close}`?"),
        None => format!("remove it, or use it as `{{{{ {unused} }}}}`"),
    };
    Err(Error {
        needs_sdk: false,
        line: None,
        step: None,
        message: format!("the pipeline never uses the parameter `{unused}`; {advice}"),
    })
}

/// Beam hides the comments that open a file from Jinja. Their lines stay, so that line numbers do.
fn blank_leading_comments(text: &str) -> String {
    let mut lines = text.split_inclusive('\n').peekable();
    let is_comment = |line: &&str| line.trim().is_empty() || line.trim_start().starts_with('#');
    let comments = std::iter::from_fn(|| lines.next_if(is_comment)).count();
    std::iter::repeat_n("\n", comments).chain(lines).collect()
}

fn explain(error: &minijinja::Error, parameters: &BTreeMap<String, String>) -> String {
    let cause = error.detail().map_or_else(|| error.kind().to_string(), str::to_owned);
    match error.kind() {
        ErrorKind::UndefinedError => match cause.split(['`', '.', '[']).nth(1).unwrap_or("NAME") {
            "datetime" => "Jinja's `datetime` is not supported; pass the date as a parameter".to_owned(),
            name => {
                let close = weirline_expr::suggest(name, parameters.keys().map(String::as_str));
                format!(
                    "Jinja: {cause}; pass it with `--param {name}=VALUE`, or under `spec.graph.parameters` in a \
                     PipelineJob{}",
                    close.map(|close| format!(" (there is a parameter `{close}`)")).unwrap_or_default()
                )
            }
        },
        ErrorKind::TemplateNotFound | ErrorKind::BadInclude => {
            "Jinja's `include`, `import` and `extends` are not supported; put the text in this file".to_owned()
        }
        ErrorKind::WriteFailure | ErrorKind::OutOfFuel => {
            format!("the template loops too long or gives over {} MiB of text; shorten its loops", MAX_BYTES >> 20)
        }
        ErrorKind::SyntaxError => {
            format!("Jinja: {cause}; if the braces are not meant for Jinja, put them in {{% raw %}}...{{% endraw %}}")
        }
        _ => format!("Jinja: {cause}; correct the template (every parameter is text until a filter converts it)"),
    }
}
