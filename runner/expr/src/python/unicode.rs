//! Python's classes of characters and its changes of case, where they differ from Rust's.

use icu_properties::CodePointMapData;
use icu_properties::props::{GeneralCategory, GeneralCategoryGroup, NumericType};

fn category(c: char) -> GeneralCategory {
    CodePointMapData::<GeneralCategory>::new().get(c)
}

fn numeric_type(c: char) -> NumericType {
    CodePointMapData::<NumericType>::new().get(c)
}

pub(super) fn is_space(c: char) -> bool {
    c.is_whitespace() || ('\x1c'..='\x1f').contains(&c)
}

pub(super) fn is_alpha(c: char) -> bool {
    GeneralCategoryGroup::Letter.contains(category(c))
}

pub(super) fn is_decimal(c: char) -> bool {
    numeric_type(c) == NumericType::Decimal
}

pub(super) fn is_digit(c: char) -> bool {
    matches!(numeric_type(c), NumericType::Decimal | NumericType::Digit)
}

pub(super) fn is_numeric(c: char) -> bool {
    numeric_type(c) != NumericType::None
}

pub(super) fn is_printable(c: char) -> bool {
    c == ' ' || !GeneralCategoryGroup::Other.union(GeneralCategoryGroup::Separator).contains(category(c))
}

pub(super) fn is_cased(c: char) -> bool {
    c.is_lowercase() || c.is_uppercase() || category(c) == GeneralCategory::TitlecaseLetter
}

/// `'0'` to `'9'` for a decimal digit of any script. Unicode puts those in runs of ten that start at zero.
pub(super) fn ascii_digit(c: char) -> Option<char> {
    let run = ('\0'..=c).rev().take_while(|&c| is_decimal(c)).count() as u32;
    char::from_digit(run.checked_sub(1)? % 10, 10)
}

/// Writes the first character in title case and the rest in lower case: of each word, or else of the whole text.
pub(super) fn write_titled(out: &mut String, text: &str, each_word: bool) {
    // A sigma's lower case depends on its neighbours, so it is taken from the whole text's.
    let lowered = (!text.is_ascii()).then(|| text.to_lowercase());
    let mut lowered = lowered.as_deref().map(str::chars);
    let mut starts_word = true;
    for c in text.chars() {
        for alone in c.to_lowercase() {
            let lower = lowered.as_mut().and_then(Iterator::next).unwrap_or(alone);
            out.extend((!starts_word).then_some(lower));
        }
        if starts_word {
            match unicode_case_mapping::to_titlecase(c) {
                [0, ..] => out.push(c),
                title => out.extend(title.into_iter().filter(|&code| code != 0).filter_map(char::from_u32)),
            }
        }
        starts_word = each_word && !is_cased(c);
    }
}
