use super::{assert_holds, header, send, set_versioning, start};

const VERSION: &str = "x-amz-version-id";

#[test]
fn delete_markers_hide_versions_until_they_are_removed() {
    let (_site, mut client) = start();
    assert_eq!(client.put("/bucket/key", b"null").header(VERSION), None);
    set_versioning(&mut client, "Enabled");
    let second = header(&client.put("/bucket/key", b"second"), VERSION);
    let marker = header(&client.delete("/bucket/key").assert(204), VERSION);
    let at = |version: &str| format!("/bucket/key?versionId={version}");

    assert_eq!(header(&client.get("/bucket/key").assert(404), "x-amz-delete-marker"), "true");
    client.get(&at(&marker)).assert_error(405, "MethodNotAllowed");
    client.get(&at("0000000000000001")).assert_error(404, "NoSuchVersion");
    for misspelt in ["", "000000000000000A", &format!("0x{second}")] {
        client.delete(&at(misspelt)).assert_error(400, "InvalidArgument");
    }
    assert_holds(&mut client, &at("null"), b"null");
    assert_eq!(client.get("/bucket?versions").elements("VersionId"), [&*marker, &second, "null"]);
    client.delete("/bucket").assert_error(409, "BucketNotEmpty");

    client.delete(&at(&marker)).assert(204);
    assert_holds(&mut client, "/bucket/key", b"second");
    let restored = send(&mut client, "PUT", "/bucket/key", &[("x-amz-copy-source", &at("null"))], b"").assert(200);
    assert_eq!(header(&restored, "x-amz-copy-source-version-id"), "null");
    assert_holds(&mut client, "/bucket/key", b"null");

    set_versioning(&mut client, "Suspended");
    client.put("/bucket/key", b"replaced").assert(200);
    assert_holds(&mut client, &at("null"), b"replaced");
    assert_holds(&mut client, &at(&second), b"second");
}

#[test]
fn each_version_has_its_own_tags() {
    let (_site, mut client) = start();
    set_versioning(&mut client, "Enabled");
    let old = header(&send(&mut client, "PUT", "/bucket/key", &[("x-amz-tagging", "b=%3C1%3E&a")], b""), VERSION);
    client.put("/bucket/key", b"").assert(200);
    let tags = b"<Tagging><TagSet><Tag><Key>new</Key><Value>2</Value></Tag></TagSet></Tagging>";
    client.put("/bucket/key?tagging", tags).assert(200);
    let old = format!("/bucket/key?tagging&versionId={old}");
    assert_eq!(client.get(&old).elements("Value"), ["", "&lt;1&gt;"]);
    client.delete(&old).assert(204);
    assert!(client.get(&old).assert(200).elements("Tag").is_empty());
    assert_eq!(client.get("/bucket/key?tagging").elements("Key"), ["new"]);
    send(&mut client, "PUT", "/bucket/key", &[("x-amz-tagging", "a=1&a=2")], b"").assert_error(400, "InvalidTag");
}
