//! PostObject: an upload from a browser's form.

use std::cell::Cell;

use http::header::{ETAG, HOST, LOCATION, REFERER, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use lazuli_engine::Summary;
use lazuli_identity::Action;
use lazuli_sigv4::{encode_component, encode_path};

use super::{put, tagging};
use crate::call::Call;
use crate::checksum::{self, Quoted};
use crate::conditions::Conditions;
use crate::error::{Error, Result};
use crate::payload::{Fields, Form};
use crate::query::Query;
use crate::resource::{Resource, check_key};
use crate::response::{Reply, Response};
use crate::xml::Xml;
use crate::{attributes, auth, routes, screen};

pub(crate) async fn post(call: &Call<'_>) -> Result<Response> {
    let (form, mut fields, file_name) = Form::open(call).await?;
    let key = fields.get_mut("key").ok_or_else(|| Error::invalid_argument("The form needs the field key."))?;
    check_key(key)?;
    check_key(&file_name)?;
    *key = key.replace("${filename}", file_name.rsplit(['/', '\\']).next().unwrap_or_default());
    let key =
        Some(key.clone()).filter(|key| !key.is_empty()).ok_or_else(|| Error::invalid_argument("The key is empty."))?;
    check_key(&key)?;
    fields.insert("bucket".into(), call.resource.bucket.to_string());
    let (caller, sizes) = auth::authenticate_form(call, &fields)?;

    // From here on it is the PUT that the fields describe.
    let upload = &Call {
        rdma: Default::default(),
        headers: headers_of(call, &fields)?,
        resource: Resource { bucket: call.resource.bucket.clone(), key: key.into(), ..call.resource },
        query: Query::default(),
        caller,
        body_mode: Cell::default(),
        admitted_bucket: Cell::default(),
        bucket_policy: call.bucket_policy.clone(),
        ..*call
    };
    upload.require(Action::PutObject, &call.resource.bucket, upload.key())?;
    screen::check(upload, routes::find(call)?)?;
    let (bucket, mut attributes) = (upload.bucket()?, attributes::of_request(upload)?);
    if let Some(document) = fields.get("tagging") {
        upload.require(Action::PutObjectTagging, &bucket.name, upload.key())?;
        attributes.tags = tagging::from_document(document.as_bytes(), tagging::OBJECT_TAGS_MAX)?;
    }
    let (staged, tags) = (form.stage(upload, &bucket, sizes).await?, attributes.tags.clone());
    let summary =
        upload.store().put(&bucket, upload.key(), staged, attributes, Conditions::default().as_check()).await?;
    let mut response = put::written(upload, &bucket, &summary, &tags).await.with(ETAG, Quoted(summary.etag));
    checksum::set_headers(&mut response, summary.checksum.as_ref());
    Ok(conclude(upload, &fields, &summary, response))
}

/// The request's own headers are unsigned, so only those that merely say where it came from are kept.
fn headers_of(call: &Call, fields: &Fields) -> Result<HeaderMap> {
    let kept = [HOST, REFERER, USER_AGENT];
    let mut headers =
        HeaderMap::from_iter(kept.iter().filter_map(|name| Some((name.clone(), call.headers.get(name)?.clone()))));
    for (name, value) in fields {
        let name = match name.as_str() {
            "acl" => "x-amz-acl",
            "cache-control" | "expires" => name,
            _ if name.starts_with("x-amz-") || name.starts_with("content-") => name,
            _ => continue,
        };
        let (Ok(header), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
            return Err(Error::invalid_argument(format!("The field {name:?} cannot stand for a header.")));
        };
        headers.insert(header, value);
    }
    Ok(headers)
}

/// The form chooses where the browser goes next.
fn conclude(upload: &Call, fields: &Fields, summary: &Summary, mut response: Response) -> Response {
    let (bucket, key, etag) = (&*upload.resource.bucket, upload.key(), format!("\"{}\"", summary.etag));
    let redirect = fields.get("success_action_redirect").or(fields.get("redirect"));
    if let Some(url) = redirect.filter(|url| url.starts_with("http://") || url.starts_with("https://")) {
        let (url, fragment) = url.split_at(url.find('#').unwrap_or(url.len()));
        let (separator, key, etag) =
            (if url.contains('?') { '&' } else { '?' }, encode_component(key), encode_component(&etag));
        *response.status_mut() = StatusCode::SEE_OTHER;
        return response.with(LOCATION, format!("{url}{separator}bucket={bucket}&key={key}&etag={etag}{fragment}"));
    }
    let (scheme, host) = (if upload.link.secure { "https" } else { "http" }, upload.header(HOST).unwrap_or_default());
    let location = format!("{scheme}://{host}{}/{}", upload.uri().path().trim_end_matches('/'), encode_path(key));
    match fields.get("success_action_status").map(String::as_str) {
        Some("200") => {}
        Some("201") => {
            let mut xml = Xml::plain("PostResponse");
            xml.leaf("Location", &location).leaf("Bucket", bucket).echo_key(key).leaf("ETag", &etag);
            let headers = std::mem::take(response.headers_mut());
            response = Response::xml(xml);
            response.headers_mut().extend(headers);
            *response.status_mut() = StatusCode::CREATED;
        }
        _ => *response.status_mut() = StatusCode::NO_CONTENT,
    }
    response.with(LOCATION, location)
}
