//! What Beam's `boot` and its Java harness print as they start. It holds every pipeline option, passwords too, and
//! neither has a setting that stops it. So it reaches neither a log nor a job's status.

use std::io::{self, BufRead, BufReader, Read, Write};

/// A longer line is judged by its start, and passed on in pieces.
const PIECE_BYTES: u64 = 8192;
const JAVA: [&str; 7] = [
    "SDK Fn Harness started",
    "Harness ID ",
    "Logging location ",
    "Control location ",
    "Status location ",
    "Pipeline Options File ",
    "Pipeline options {",
];
/// It follows the time, and the options are on the next line.
const BOOT: &str = " Provision info:\n";

/// Copies a harness's output without its banner.
pub fn copy_without_banner(from: impl Read, to: &mut impl Write) -> io::Result<()> {
    let (mut from, mut piece) = (BufReader::new(from), Vec::new());
    let (mut starts_line, mut is_banner, mut options_follow) = (true, false, false);
    while from.by_ref().take(PIECE_BYTES).read_until(b'\n', &mut piece)? > 0 {
        if starts_line {
            let are_options = std::mem::replace(&mut options_follow, piece.ends_with(BOOT.as_bytes()));
            let is_javas = JAVA.iter().any(|start| piece.starts_with(start.as_bytes()));
            is_banner = are_options || options_follow || is_javas || (is_banner && piece == b"\n");
        }
        if !is_banner {
            // The harness must not block, or die, because nobody reads its log.
            let _ = to.write_all(&piece);
        }
        starts_line = piece.ends_with(b"\n");
        piece.clear();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_of_any_length_are_left_out_and_all_else_is_kept() {
        let (secret, own) = ("secret".repeat(9000), "é".repeat(9000));
        let printed = format!(
            "2027/01/02 14:00:00 Provision info:\npipeline_options:{{{secret}}}\nfirst\n\n\
             Control location url: \"127.0.0.1:9\"\n\nPipeline options {{{secret}}}\n{own}\nno end"
        );
        let mut kept = Vec::new();
        copy_without_banner(printed.as_bytes(), &mut kept).unwrap();
        assert!(String::from_utf8(kept).unwrap() == format!("first\n\n{own}\nno end"));
    }
}
