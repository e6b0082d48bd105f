//! How failures are explained. S3's are provoked by a mock server that gives one canned answer.

use object_store::aws::AmazonS3Builder;
use object_store::{ObjectStore, RetryConfig};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use super::*;

async fn failure(response: String) -> Error {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let store = AmazonS3Builder::new()
        .with_endpoint(format!("http://{}", listener.local_addr().unwrap()))
        .with_allow_http(true)
        .with_bucket_name("bucket")
        .with_access_key_id("id")
        .with_secret_access_key("secret")
        .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() })
        .build()
        .unwrap();
    let server = async {
        let mut request = BufReader::new(listener.accept().await.unwrap().0).lines();
        while request.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
        request.into_inner().write_all(response.as_bytes()).await.unwrap();
    };
    let (listing, ()) = tokio::join!(store.list_with_delimiter(None), server);
    Error::io("list", "s3://bucket/", &listing.unwrap_err())
}

#[tokio::test]
async fn a_refusal_gives_its_code_and_no_credential() {
    for (status, code, advice, transient) in [
        (403, "SignatureDoesNotMatch", "AWS_SECRET_ACCESS_KEY", false),
        (404, "NoSuchBucket", "bucket", false),
        (503, "SlowDown", "again", true),
    ] {
        let body = format!("<Error><Code>{code}</Code><CanonicalRequest>my-token</CanonicalRequest></Error>");
        let error = failure(format!("HTTP/1.1 {status} No\r\ncontent-length: {}\r\n\r\n{body}", body.len())).await;
        assert_has(&error.message, &[code, advice]);
        assert!(!error.message.contains("my-token"));
        assert_eq!(error.transient, transient);
    }
}

#[tokio::test]
async fn a_dropped_connection_is_transient() {
    let error = failure(String::new()).await;
    assert_has(&error.message, &["cannot be reached"]);
    assert!(error.transient);
}

#[tokio::test]
async fn a_local_path_that_cannot_be_written_is_a_permanent_failure() {
    let folder = Folder::new();
    let spec = WriteSpec { path: folder.put("file", "").path("file/out"), format: Format::Json };
    let error = Writer::create(&spec, schema(&[]), "job", "a", None).unwrap().finish().await.unwrap_err();
    assert_has(&error.message, &[&spec.path, "Not a directory", "check the path"]);
    assert!(!error.transient);
    discard(&spec, "job").await.unwrap();
}
