//! Answers to the Fn API's state requests, a page at a time.
//!
//! A continuation token is the number of bytes before its page. An SDK may keep one from bundle to bundle, and it stays
//! right when values are appended, or are stored in other parts.

use weirline_proto::fn_api::StateGetResponse;

pub(crate) const PAGE_BYTES: usize = 1 << 20;

/// The parts that a page is made of. Each holds whole values.
pub(crate) struct Page<T> {
    pub parts: Vec<T>,
    /// How many bytes of the first part were on earlier pages.
    skipped: usize,
    next: Option<u64>,
}

impl<T> Page<T> {
    pub fn of(parts: impl Iterator<Item = T>, length: impl Fn(&T) -> usize, token: &[u8]) -> Self {
        let start = token.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
        let (mut page, mut at) = (Self { parts: Vec::new(), skipped: 0, next: None }, 0);
        for part in parts {
            if at >= start + PAGE_BYTES as u64 {
                page.next = Some(at);
                break;
            }
            let end = at + length(&part) as u64;
            if end > start {
                page.skipped += start.saturating_sub(at) as usize;
                page.parts.push(part);
            }
            at = end;
        }
        page
    }

    /// `data` is the bytes of all the parts.
    pub fn respond(&self, mut data: Vec<u8>) -> StateGetResponse {
        data.drain(..self.skipped);
        StateGetResponse { continuation_token: self.next.map_or(Vec::new(), |at| at.to_le_bytes().into()), data }
    }
}

/// The page of `parts` that a continuation token asks for.
pub(crate) fn page<T: AsRef<[u8]>>(parts: impl Iterator<Item = T>, token: &[u8]) -> StateGetResponse {
    let (page, mut data) = (Page::of(parts, |part| part.as_ref().len(), token), Vec::new());
    page.parts.iter().for_each(|part| data.extend_from_slice(part.as_ref()));
    page.respond(data)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_hold_whole_items_and_together_all_of_them() {
        let items: Vec<_> = (0..5).map(|byte| vec![byte; PAGE_BYTES * 2 / 3]).collect();
        let mut pages = vec![page(items.iter(), &[])];
        while let Some(token) =
            pages.last().map(|page| page.continuation_token.clone()).filter(|token| !token.is_empty())
        {
            pages.push(page(items.iter(), &token));
        }
        let data: Vec<_> = pages.into_iter().map(|page| page.data).collect();
        assert_eq!(data, [items[..2].concat(), items[2..4].concat(), items[4].clone()]);
    }

    #[test]
    fn a_token_outlives_the_parts_that_it_was_made_from() {
        let (first, second) = (vec![1; PAGE_BYTES], vec![2; 3]);
        let token = page([&first, &second].into_iter(), &[]).continuation_token;
        assert_eq!(page([[first, second].concat(), vec![3]].into_iter(), &token).data, [2, 2, 2, 3]);
    }
}
