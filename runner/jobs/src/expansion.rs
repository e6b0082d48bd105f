//! Beam's expansion API, for the cross-language transforms that run natively. It reads nothing but the request.

use tonic::{Request, Response};
use weirline_proto::expansion::expansion_service_server::ExpansionService;
use weirline_proto::expansion::*;

use crate::Reply;

pub(crate) struct Expansion;

#[tonic::async_trait]
impl ExpansionService for Expansion {
    async fn expand(&self, request: Request<ExpansionRequest>) -> Reply<ExpansionResponse> {
        Ok(Response::new(match weirline_plan::expand(request.into_inner()) {
            Ok((transform, components)) => {
                ExpansionResponse { transform: Some(transform), components: Some(components), ..Default::default() }
            }
            Err(refusal) => ExpansionResponse { error: refusal.to_string(), ..Default::default() },
        }))
    }

    /// There are no schema transforms.
    async fn discover_schema_transform(
        &self,
        _: Request<DiscoverSchemaTransformRequest>,
    ) -> Reply<DiscoverSchemaTransformResponse> {
        Ok(Response::new(DiscoverSchemaTransformResponse::default()))
    }
}
