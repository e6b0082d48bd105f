//! Answers a bundle's state requests from its stage's side inputs and user state, and from a spooled pane.

use async_trait::async_trait;
use weirline_model::StageError;
use weirline_proto::fn_api::process_bundle_request::{CacheToken, cache_token};
use weirline_proto::fn_api::state_key::Type as Key;
use weirline_proto::fn_api::state_request::Request;
use weirline_proto::fn_api::state_response::Response;

use super::stateful::Stateful;
use crate::bundle::StateServer;
use crate::side_input::{Query, SharedView};
use crate::spool::Spool;

/// With the ids of the transform and of the side input.
pub(super) type NamedView = ((String, String), SharedView);

#[derive(Default)]
pub(super) struct BundleState<'a> {
    pub side_inputs: &'a [NamedView],
    pub stateful: Option<&'a mut Stateful>,
    pub spool: Option<&'a Spool>,
}

#[async_trait(?Send)]
impl StateServer for BundleState<'_> {
    fn cache_tokens(&self) -> Vec<CacheToken> {
        let side_inputs = self.side_inputs.iter().map(|((transform_id, side_input_id), view)| {
            let side_input =
                cache_token::SideInput { transform_id: transform_id.clone(), side_input_id: side_input_id.clone() };
            (view.borrow().token, cache_token::Type::SideInput(side_input))
        });
        let user_state = self.stateful.as_ref().map(|it| (it.token, cache_token::Type::UserState(Default::default())));
        side_inputs
            .chain(user_state)
            .map(|(token, kind)| CacheToken { token: token.to_string().into(), r#type: Some(kind) })
            .collect()
    }

    async fn serve(&mut self, key: Key, request: Request) -> Result<Response, StageError> {
        let unknown = || StageError::permanent("the stage has no such state");
        let (transform, id, window, query) = match &key {
            Key::IterableSideInput(at) => (&at.transform_id, &at.side_input_id, &at.window, Query::Elements),
            Key::MultimapSideInput(at) => (&at.transform_id, &at.side_input_id, &at.window, Query::Values(&at.key)),
            Key::MultimapKeysSideInput(at) => (&at.transform_id, &at.side_input_id, &at.window, Query::Keys),
            Key::MultimapKeysValuesSideInput(at) => (&at.transform_id, &at.side_input_id, &at.window, Query::Entries),
            Key::Runner(_) => {
                let (Some(spool), Request::Get(get)) = (self.spool, request) else { return Err(unknown()) };
                return spool.get(&get.continuation_token).await.map(Response::Get);
            }
            _ => return self.stateful.as_mut().ok_or_else(unknown)?.serve(key, request).await,
        };
        let view = self.side_inputs.iter().find(|((of, known), _)| (of, known) == (transform, id));
        let (Some((_, view)), Request::Get(get)) = (view, request) else { return Err(unknown()) };
        view.borrow().get(window, query, &get.continuation_token).map(Response::Get)
    }

    fn roll_back(&mut self) {
        self.stateful.iter_mut().for_each(|stateful| stateful.roll_back());
    }
}
