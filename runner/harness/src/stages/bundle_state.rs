//! Answers a bundle's state requests from its stage's side inputs and user state.

use uuid::Uuid;
use weirline_model::StageError;
use weirline_proto::fn_api::process_bundle_request::{CacheToken, cache_token};
use weirline_proto::fn_api::state_key::Type as Key;
use weirline_proto::fn_api::state_request::Request;
use weirline_proto::fn_api::state_response::Response;

use super::stateful::Stateful;
use crate::bundle::StateServer;
use crate::side_input::{Query, SharedView};

#[derive(Default)]
pub(super) struct BundleState {
    /// By the ids of the transform and of the side input.
    pub side_inputs: Vec<((String, String), SharedView)>,
    pub stateful: Option<Stateful>,
    /// The SDK caches what it reads and writes under this, so it changes when writes are undone.
    pub token: Uuid,
}

impl StateServer for BundleState {
    fn cache_tokens(&self) -> Vec<CacheToken> {
        let side_inputs = self.side_inputs.iter().map(|((transform_id, side_input_id), view)| {
            let side_input =
                cache_token::SideInput { transform_id: transform_id.clone(), side_input_id: side_input_id.clone() };
            (format!("{}-{}", self.token, view.borrow().version), cache_token::Type::SideInput(side_input))
        });
        let user_state = self
            .stateful
            .as_ref()
            .map(|_| (self.token.to_string(), cache_token::Type::UserState(cache_token::UserState {})));
        side_inputs
            .chain(user_state)
            .map(|(token, kind)| CacheToken { token: token.into(), r#type: Some(kind) })
            .collect()
    }

    fn serve(&mut self, key: Key, request: Request) -> Result<Response, StageError> {
        let unknown = || StageError::permanent("the stage has no such state");
        let (transform, id, window, query) = match &key {
            Key::IterableSideInput(at) => (&at.transform_id, &at.side_input_id, &at.window, Query::Elements),
            Key::MultimapSideInput(at) => (&at.transform_id, &at.side_input_id, &at.window, Query::Values(&at.key)),
            Key::MultimapKeysSideInput(at) => (&at.transform_id, &at.side_input_id, &at.window, Query::Keys),
            Key::MultimapKeysValuesSideInput(at) => (&at.transform_id, &at.side_input_id, &at.window, Query::Entries),
            _ => return self.stateful.as_mut().ok_or_else(unknown)?.state.serve(key, request),
        };
        let view = self.side_inputs.iter().find(|((of, known), _)| (of, known) == (transform, id));
        let (Some((_, view)), Request::Get(get)) = (view, request) else { return Err(unknown()) };
        view.borrow().get(window, query, &get.continuation_token).map(Response::Get)
    }

    fn roll_back(&mut self) {
        if let Some(stateful) = &mut self.stateful {
            stateful.state.roll_back();
            self.token = Uuid::new_v4();
        }
    }
}
