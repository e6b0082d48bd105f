//! Answers to the Fn API's state requests, a page at a time.

use weirline_proto::fn_api::StateGetResponse;

const PAGE_BYTES: usize = 1 << 20;

/// The page of `items` that a continuation token asks for. The token is the number of items before it.
pub(crate) fn page<T: AsRef<[u8]>>(items: impl Iterator<Item = T>, token: &[u8]) -> StateGetResponse {
    let start = token.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
    let mut data = Vec::new();
    for (number, item) in (start..).zip(items.skip(start as usize)) {
        if data.len() >= PAGE_BYTES {
            return StateGetResponse { continuation_token: number.to_le_bytes().into(), data };
        }
        data.extend_from_slice(item.as_ref());
    }
    StateGetResponse { continuation_token: Vec::new(), data }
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
}
