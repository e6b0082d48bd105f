//! Asks the SDK how the windows of a custom window function merge.

use arrow::array::BinaryArray;
use weirline_model::coder::{Coder, Header, WindowCoder, take_items, write_varint};
use weirline_model::{Grouping, PaneInfo, StageError, Times, Timestamp, Window};

use super::bundle_state::BundleState;
use crate::bundle::Input;
use crate::processor::Processor;

pub(super) async fn merge(
    grouping: &mut Grouping,
    sdk: &Processor,
    coder: WindowCoder,
    now: Times,
) -> Result<(), StageError> {
    let questions = grouping.take_unmerged();
    if questions.is_empty() {
        return Ok(());
    }
    // The key serves as the nonce, which comes back with the answer.
    let encode = |(key, windows): &(Vec<u8>, Vec<Window>)| {
        let mut bytes = Vec::new();
        Header::single(Timestamp::MIN, Window::Global, PaneInfo::NO_FIRING).encode(&mut bytes);
        write_varint(key.len() as u64, &mut bytes);
        bytes.extend(key);
        bytes.extend((windows.len() as u32).to_be_bytes());
        windows.iter().for_each(|window| window.encode(&mut bytes));
        bytes
    };
    let window = Coder::Window(coder);
    let merger = Coder::Kv(Box::new(window.clone()), Box::new(Coder::Iterable(Box::new(window.clone()))));

    let mut rest = &questions[..];
    while !rest.is_empty() {
        let input =
            Input { elements: vec![BinaryArray::from_iter_values(rest.iter().map(encode))], timers: Vec::new() };
        let completed = sdk.run(&input, &mut BundleState::default(), &|| false).await?;
        rest = &rest[completed.taken..];
        let mut answers = &completed.outputs[0][..];
        while !answers.is_empty() {
            Header::decode(WindowCoder::Global, &mut answers)?;
            let mut key = Coder::LengthPrefixed.take(&mut answers)?;
            weirline_model::coder::read_varint(&mut key)?;
            let _unmerged = take_items(&window, &mut answers)?;
            for mut merged in take_items(&merger, &mut answers)? {
                let into = coder.decode(&mut merged)?;
                let from = take_items(&window, &mut merged)?.into_iter().map(|mut window| coder.decode(&mut window));
                grouping.merge(key, &from.collect::<Result<Vec<_>, _>>()?, into, now);
            }
        }
    }
    Ok(())
}
