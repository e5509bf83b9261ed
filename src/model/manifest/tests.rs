use serde_json::json;

use super::*;
use crate::model::error::Reason;

fn read(text: &str, scope: Scope) -> Result<Manifest> {
    super::read(text, scope, Size::LARGEST)
}

const WEB: &str = "\
apiVersion: v1
kind: Service
metadata:
  name: web
  annotations:
    note: größe ✓ 😀
spec:
  selector:
    app: web
  ports:
    - name: http
      port: 80
";

const WEB_JSON: &str = r#"{"apiVersion":"v1","kind":"Service","metadata":{"name":"web","annotations":{"note":"gr\u00f6\u00dfe \u2713 \ud83d\ude00"}},"spec":{"selector":{"app":"web"},"ports":[{"name":"http","port":80}]}}"#;

/// With the stack that the server gives it.
fn try_read(text: &str) -> Result<Manifest> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(limits::MANIFEST_STACK);
        thread
            .spawn_scoped(scope, || read(text, Scope { namespace: Namespace::new("shop").ok(), all_namespaces: false }))
            .unwrap()
            .join()
            .unwrap()
    })
}

fn services(text: &str) -> Vec<Value> {
    let manifest = try_read(text).unwrap_or_else(|error| panic!("{error}\n{text}"));
    manifest.definitions.iter().map(|definition| definition.service.to_json()).collect()
}

#[test]
fn every_way_of_saving_a_service_reads_the_same() {
    let pretty = serde_json::to_string_pretty(&WEB_JSON.parse::<Value>().unwrap()).unwrap();
    let item = WEB.replace('\n', "\n  ");
    for variant in [
        WEB.replace('\n', "\r\n"),
        format!("\u{feff}{WEB}"),
        format!("\u{feff}{}", pretty.replace("  ", "\t").replace('\n', "\r\n")),
        format!("\u{feff}# empty\n---\n\u{feff}{WEB}"),
        WEB.replace("    - name", "  - name").replace("      port", "    port"),
        WEB.replace("    - name: http\n      port: 80", "    - {name: http, port: 80}").replace("  ", "    "),
        format!("# top\n---\n# Source: chart\n{}\n...\n---\n---\n{{}}\n", WEB.replace('\n', "  # why\n\n")),
        format!("%YAML 1.2\n---\n{}", WEB.trim_end()),
        "spec: {ports: [{port: 80, name: http}], selector: {app: web}}\nkind: Service\nmetadata: {annotations: {note: 'größe ✓ 😀'}, name: \"web\"}\napiVersion: v1".into(),
        WEB.replace("name: web", "name: &n web").replace("app: web", "<<: {app: *n}"),
        WEB.replace("kind: Service", "kind: Service\t"),
        format!("{WEB}      nodePort: 0\n      targetPort: 0\n      protocol:\n  clusterIP: \"\"\n  type: null\n  externalIPs: []\nstatus: {{anything: 1}}"),
        WEB.replace("  name: web", "  name: web\n  namespace: shop\n  creationTimestamp: null\n  finalizers: [a/b]\n  managedFields: [{}]\n  labels: {svcops/app: other}"),
        WEB.replace("    note", "    kubectl.kubernetes.io/last-applied-configuration: '{}'\n    note"),
        format!("apiVersion: v1\nkind: List\nitems:\n- {item}"),
        format!("apiVersion: v1\nkind: ServiceList\nitems:\n- {}", item.replace("apiVersion: v1\n  kind: Service\n  ", "")),
        WEB_JSON.into(),
        format!("[{WEB_JSON}]"),
        format!("{{\"kind\":\"ConfigMap\"}}\n{pretty}"),
        format!("{{\"kind\":\"ConfigMap\"}}\n---\n{pretty}"),
        format!("\t{{}}[] null\r\n\t{WEB_JSON}{{}}\nnull\n\t"),
        format!("{{}}\n\u{feff}{WEB_JSON}"),
        format!("{{\"kind\":\"ConfigMap\"}}\n---\n{WEB}"),
        WEB_JSON.replace("80}", "80,}"),
        WEB_JSON.replace("\"spec\"", "\n  # a \"}{ in a comment\n  spec ").replace("spec :", "spec: "),
        WEB_JSON.replace(":\"http\"", ": http"),
    ] {
        assert_eq!(services(&variant), services(WEB), "{variant}");
    }
    assert_eq!(
        services(WEB)[0]["metadata"],
        json!({"name": "web", "namespace": "shop", "annotations": {"note": "größe ✓ 😀"}})
    );
}

#[test]
fn a_stream_of_any_json_reads_as_a_json_parser_reads_it() {
    const LETTERS: &str =
        "a1 \t\n\"\\/'#:,-{}[]&*!|>%\u{7f}\u{80}\u{85}\u{9f}\u{a0}\u{2028}\u{2029}\u{feff}\u{ffff}é😀";
    fn string(rng: &mut fastrand::Rng) -> String {
        let letters: Vec<char> = LETTERS.chars().collect();
        // YAML has a limit of 1,024 characters on some keys.
        let length = if rng.u8(..50) == 0 { 1_500 } else { rng.usize(..6) };
        (0..length).map(|_| letters[rng.usize(..letters.len())]).collect()
    }
    fn value(rng: &mut fastrand::Rng, kinds: u8) -> Value {
        match rng.u8(..kinds) {
            0 => Value::Object((0..rng.u8(..4)).map(|_| (string(rng), value(rng, 8))).collect()),
            1 => (0..rng.u8(..4)).map(|_| value(rng, 8)).collect(),
            2 => rng.i64(..).into(),
            3 => json!([null, true, false, -2.5, 1e30])[rng.usize(..5)].take(),
            _ => string(rng).into(),
        }
    }
    let mut rng = fastrand::Rng::with_seed(7);
    for _ in 0..500 {
        let values: Vec<Value> = (0..rng.u8(1..4)).map(|_| json!({"kind": value(&mut rng, 2)})).collect();
        let written = values.iter().map(|value| match rng.u8(..4) {
            0 => value.to_string(),
            1 => format!("{value}\n"),
            2 => format!("{value:#}\n"),
            _ => format!("{value:#} ").replace("\n  ", "\r\n\t"),
        });
        let text: String = written.collect();
        let read = text::documents(&text, Size::LARGEST).unwrap_or_else(|error| panic!("{error}\n{text}"));
        assert_eq!(read.into_iter().map(|node| node.value).collect::<Vec<_>>(), values, "{text}");
    }
}

#[test]
fn other_kinds_are_skipped_by_name() {
    let others = "kind: ConfigMap\ndata: {1: .inf}\n---\nkind: ConfigMap\n---\nkind: ServiceAccount\n---\napiVersion: serving.knative.dev/v1\nkind: Service";
    let manifest = try_read(&format!("{WEB}---\n{others}")).unwrap();
    assert_eq!(
        manifest.warnings,
        ["skipped what is not a Service: ConfigMap (2), ServiceAccount, serving.knative.dev/v1 Service"]
    );
}

#[test]
fn the_last_of_a_repeated_key_wins_with_a_warning_and_null_is_empty() {
    let manifest = try_read(&WEB.replace("    note", "    a: one\n    a: two\n    b:\n    note")).unwrap();
    let definition = &manifest.definitions[0];
    assert_eq!(definition.warnings, ["metadata.annotations.a is repeated; the last one counts"]);
    assert_eq!(["a", "b"].map(|key| definition.service.metadata.annotations[key].as_str()), ["two", ""]);
}

#[test]
fn a_copy_of_a_live_object_loses_its_ips_and_owners() {
    let live = WEB.replace(
        "  name: web",
        "  name: web\n  uid: u\n  ownerReferences: [{apiVersion: v1, kind: K, name: o, uid: o}]",
    );
    let copy = &try_read(&format!("{live}  clusterIP: 10.0.0.1\n  clusterIPs: [10.0.0.1]")).unwrap().definitions[0];
    assert_eq!(vec![copy.service.to_json()], services(WEB));
    assert!(copy.warnings[0].starts_with("dropped clusterIP, clusterIPs, ownerReferences"));
    assert_eq!(services(&format!("{live}  clusterIP: None"))[0]["spec"]["clusterIP"], "None");
}

#[test]
fn mistakes_are_named_with_their_place() {
    let second = |text: String| format!("{}---\n{text}", WEB.replace("web", "first"));
    for (text, expected) in [
        (String::new(), "manifest: holds no Service"),
        ("kind: Deployment".into(), "holds no Service, only Deployment"),
        ("service.yaml".into(), "expected a Kubernetes object, but found the text \"service.yaml\""),
        (
            second(WEB.replace("kind: Service", "kind: service")),
            "document 2: kind: is \"service\"; did you mean Service?",
        ),
        (second(WEB.replace("kind: Service", "kind: Sevice")), "did you mean Service?"),
        (second(WEB.replace("kind: Service", "Kind: Service")), "document 2: kind: is required"),
        (second(WEB.replace("apiVersion: v1\n", "")), "apiVersion: is required"),
        (second(WEB.replace("v1", "apps/v1")), "a Service has apiVersion v1"),
        (second(WEB.replace("v1", "networking.k8s.io/v1")), "a Service has apiVersion v1"),
        (second("kind: list\nitems: []".into()), "did you mean List?"),
        (second("kind: List\nitem: []".into()), "items: is required"),
        (second(format!("{WEB}apiVersion: apps/v1\nkind: Deployment")), "is a '---' missing"),
        (format!("{WEB}{WEB}"), "is a '---' missing"),
        (format!("{WEB}{}{WEB}", "  a: 1\n".repeat(20)), "is a '---' missing"),
        (format!("kind: List\nitems: [{WEB_JSON}]\n").repeat(2), "is a '---' missing"),
        (format!("{WEB}kind: List\nitems: [{WEB_JSON}]"), "is a '---' missing"),
        (
            WEB.replace("  annotations", "  anotations"),
            "(Service \"web\"): metadata.anotations: unknown field (did you mean annotations?)",
        ),
        (WEB.replace("  ports", "  prots"), "spec.prots: unknown field (did you mean ports?)"),
        (format!("{WEB}type: NodePort"), "type: unknown field"),
        (
            format!("{WEB}  type: nodeport"),
            "spec.type: \"nodeport\" is not valid: use one of ClusterIP, NodePort, LoadBalancer, ExternalName",
        ),
        (
            WEB.replace("app: web", "version: 1.0"),
            "spec.selector[version]: must be a string, not 1.0; put the value in quotes",
        ),
        (WEB.replace("app: web", "matchLabels: {app: web}"), "put the labels directly under it"),
        (WEB.replace("app: web", "app: 0"), "spec.selector[app]: must be a string, not 0"),
        (
            WEB.replace("note: größe ✓ 😀", "scrape: yes"),
            "metadata.annotations[scrape]: must be a string, not true; put the value in quotes",
        ),
        (WEB.replace("80", "\"80\""), "spec.ports[0].port: must be a whole number, not \"80\"; remove the quotes"),
        (
            WEB.replace("  name: web", "  name: web\n  namespace: other"),
            "metadata.namespace: is \"other\", but the request's is \"shop\"",
        ),
        (WEB.replace("    app: web", "\tapp: web"), "line 9"),
        (WEB.replace("name: web", "name: {{ .Values.name }}"), "a template that has not been rendered"),
        (WEB_JSON.replace("80}]", "80\n]"), "the '{' at line 1, column 166 is closed by a ']'"),
        (format!("\n{WEB_JSON}\n\n{}", WEB_JSON.replace("80}]", "80]")), "line 4"),
        (WEB.chars().flat_map(|letter| [letter, '\0']).collect(), "UTF-16"),
    ] {
        let error = try_read(&text).err().unwrap_or_else(|| panic!("accepted:\n{text}"));
        assert!(
            error.reason == Reason::InvalidManifest && error.message.contains(expected),
            "{expected:?} is not in {:?}",
            error.message
        );
    }
}

fn refusal(text: &str) -> String {
    let error = try_read(text).err().unwrap_or_else(|| panic!("accepted:\n{text}"));
    assert_eq!(error.reason, Reason::InvalidManifest, "{error}");
    error.message
}

#[track_caller]
fn assert_refused(text: &str, expected: &str) {
    let message = refusal(text);
    assert!(message.contains(expected), "{expected:?} is not in {message:?}, for\n{text}");
}

/// WEB with `entry` as its only annotation.
fn annotated(entry: &str) -> String {
    WEB.replace("note: größe ✓ 😀", entry)
}

fn annotations(text: &str) -> Value {
    services(text)[0]["metadata"]["annotations"].take()
}

#[test]
fn what_kubectl_reads_as_text_is_stored_as_it_was_written() {
    let texts = "12e45678 -1e999 1:20 190:20:30.15 2001-12-14 2001-12-14T21:59:43Z 0xFFFFFFFFFFFFFFFFFF +0xFFFFFFFFFFFFFFFF \
                 1.2.3 _80 ._5 0x 0x+5 0b2 1e yEs oN tRue nULL .iNf +.nan inf -inf nan Infinity << =";
    for text in texts.split(' ') {
        assert_eq!(annotations(&annotated(&format!("a: {text}")))["a"], text);
    }
    for (written, text) in [
        ("!!str 010", "010"),
        ("!!str", ""),
        ("! yes", "yes"),
        ("!custom 80", "80"),
        ("!!binary aGk=", "hi"),
        ("|-\n      1.0", "1.0"),
        ("~", ""),
        ("a\u{a0}b\u{200b}", "a\u{a0}b\u{200b}"),
        ("'a\u{2028}b'", "a\u{2028}b"),
        (r#""a \N \L b""#, "a \u{85} \u{2028} b"),
        // kubectl lacks these two escapes of JSON.
        (r#""\/ \ud83d\ude00""#, "/ 😀"),
    ] {
        assert_eq!(annotations(&annotated(&format!("a: {written}")))["a"], text, "{written}");
    }
    assert_eq!(services(&WEB.replace("app: web", "app: 12e45678"))[0]["spec"]["selector"]["app"], "12e45678");
}

#[test]
fn what_kubectl_reads_as_a_number_or_a_boolean_is_no_text() {
    let values = "010 089 0o17 0X1f 0b1 0b-1 1_000 1__0_ .5_0 1e3 1e-999 18446744073709551615 99999999999999999999 \
                  y N on Off TRUE .inf -.Inf .NAN";
    for value in values.split(' ') {
        let message = refusal(&annotated(&format!("a: {value}")));
        assert!(message.contains("annotations[a]: ") && message.ends_with("put the value in quotes"), "{message}");
    }
}

#[test]
fn a_port_may_be_written_in_any_of_kubectls_ways() {
    for port in
        ["80.0", "80.", "8e1", "0120", "080", "0o120", "0x50", "0b1010000", "+80", "8_0", "!!int '80'", "!!float 80"]
    {
        assert_eq!(services(&WEB.replace("80", &format!("{port}\n      targetPort: {port}"))), services(WEB), "{port}");
    }
    for port in ["80.0", "8e1"] {
        assert_eq!(services(&WEB_JSON.replace(":80", &format!(":{port}"))), services(WEB), "{port}");
    }
    for port in ["80.5", "1:20", "4294967376", "1e30"] {
        assert_refused(&WEB.replace("80", port), "spec.ports[0].port: must be a whole number");
    }
    let newer = &services(&format!("{WEB}      nodePort: 0.0\n  newer: [{{weight: 2.0}}, 2.5]"))[0]["spec"];
    assert_eq!((&newer["newer"], &newer["ports"][0]["nodePort"]), (&json!([{"weight": 2}, 2.5]), &Value::Null));
}

#[test]
fn keys_are_spelt_as_kubectl_spells_them() {
    for (written, key) in [
        ("on", "true"),
        ("'on'", "on"),
        ("010", "8"),
        ("1.0", "1"),
        ("1.10", "1.1"),
        ("123456.0", "123456"),
        ("0.00001", "1e-05"),
        ("3.14159265358979", "3.1415927"),
        ("12e45678", "12e45678"),
    ] {
        assert_eq!(annotations(&annotated(&format!("{written}: x"))), json!({key: "x"}), "{written}");
    }
}

#[test]
fn what_cannot_be_read_fails_a_service_but_not_a_kind_that_is_skipped() {
    for (entry, expected) in [
        ("a: .inf", "annotations[a]: is read as the number .inf"),
        ("a: !!null x", "annotations[a]: \"x\" is not what its tag !!null says"),
        ("a: !!binary /w==", "annotations[a]: is tagged !!binary"),
        ("a: \"x\u{85}y\"", "annotations[a]: would be split by kubectl at a Unicode line break (U+0085)"),
        ("a: 'x \u{2028}y'", "(U+2028)"),
        ("a: x\u{2029}", "(U+2029)"),
        ("~: x", "annotations[~]: the key is read as null"),
        ("9223372036854775808: x", "the key is read as a number that is too large"),
    ] {
        assert_refused(&annotated(entry), expected);
        assert_eq!(services(&format!("{WEB}---\nkind: ConfigMap\ndata:\n  {entry}")), services(WEB));
    }
    assert_refused(&format!("{WEB}  newer: [{{a: .nan}}]"), "spec.newer: is read as the number .nan");
    assert_refused(&WEB_JSON.replace(r#""note""#, r#""a":12e45678,"note""#), "[a]: is a number that is too large");
}

#[test]
fn a_maps_own_keys_win_over_merged_ones_and_the_first_merged_over_later_ones() {
    let merged = annotated("a: own\n    <<: [{a: first, b: first}, {b: second, c: second}]");
    assert_eq!(annotations(&merged), json!({"a": "own", "b": "first", "c": "second"}));
    assert_refused(&annotated("<<: text"), "line 6: the merge key << takes a map");
    assert_eq!(try_read("a: &a [*a]").err().unwrap().reason, Reason::LimitExceeded);
}

#[test]
fn an_invisible_character_is_named_wherever_it_breaks_a_manifest() {
    let plain = WEB.replace("  annotations:\n    note: größe ✓ 😀\n", "  labels:\n    a: b\n");
    for (letter, name) in [
        ('\u{a0}', "a no-break space (U+00A0)"),
        ('\u{3000}', "a Unicode space (U+3000)"),
        ('\u{200b}', "a zero-width space (U+200B)"),
        ('\u{200e}', "an invisible character (U+200E)"),
    ] {
        // The Service before it shows that the broken one is not skipped as another kind.
        for (at, _) in plain.match_indices([' ', ':', '\n']) {
            let (before, after) = plain.split_at(at);
            // An odd space takes the place of a plain one. What has no width comes beside it.
            let after = if letter.is_whitespace() { after.strip_prefix(' ').unwrap_or(after) } else { after };
            let text = format!("{}---\n{before}{letter}{after}", WEB.replace("web", "first"));
            assert_refused(&text, name);
        }
    }
    assert_refused(&WEB.replace("kind: ", "kind:\u{a0}"), "line 2 has a no-break space");
    assert_refused(&WEB.replace(' ', "\u{a0}"), "a no-break space");
    assert_refused(&WEB_JSON.replace(":80", ":\u{a0}80"), "a no-break space");
}

#[test]
fn an_invisible_character_is_not_blamed_for_another_mistake() {
    for note in ["a\u{a0}b", "prix\u{a0}!", "\"a:\u{a0}b\"", "a #\u{a0}b"] {
        let message = refusal(&annotated(&format!("note: {note}")).replace("    app: web", "\tapp: web"));
        assert!(message.contains("line 9") && !message.contains("no-break"), "{message}");
    }
}

#[test]
fn a_resource_version_of_zero_does_not_make_a_copy() {
    let cluster_ip = |metadata: &str| {
        let text = WEB.replace("  name: web", &format!("  name: web\n  {metadata}"));
        services(&format!("{text}  clusterIP: 10.0.0.10"))[0]["spec"]["clusterIP"].take()
    };
    for template in ["resourceVersion: \"0\"", "resourceVersion: 0", "resourceVersion: ''\n  uid: ''"] {
        assert_eq!(cluster_ip(template), "10.0.0.10", "{template}");
    }
    for copy in ["resourceVersion: \"10\"", "resourceVersion: \"0\"\n  uid: u"] {
        assert_eq!(cluster_ip(copy), Value::Null, "{copy}");
    }
}

#[test]
fn an_openshift_template_points_to_oc_process() {
    for version in ["template.openshift.io/v1", "v1"] {
        let template = format!("apiVersion: {version}\nkind: Template\nobjects: [{WEB_JSON}]");
        assert_refused(&template, "`oc process`");
        assert!(try_read(&format!("{WEB}---\n{template}")).unwrap().warnings[0].contains("`oc process`"));
    }
    assert!(refusal("apiVersion: example.com/v1\nkind: Template").ends_with("only Template"));
}

#[test]
fn the_namespace_may_come_from_the_manifest_if_it_names_only_one() {
    let named = |namespace: &str| WEB.replace("  name: web", &format!("  name: web\n  namespace: {namespace}"));
    assert_eq!(
        read(&format!("{WEB}---\n{}", named("a")), Scope::default()).unwrap().namespaces,
        [Namespace::new("a").unwrap()].into()
    );
    assert!(read(WEB, Scope::default()).err().unwrap().message.starts_with("namespace: is required"));
    assert!(
        read(&format!("{}---\n{}", named("a"), named("b")), Scope::default())
            .err()
            .unwrap()
            .message
            .contains("several namespaces")
    );
}

#[test]
fn size_nesting_and_aliases_are_limited() {
    let nested = |depth: usize| format!("{WEB}---\nkind: Deep\nx: {}{}", "[".repeat(depth - 1), "]".repeat(depth - 1));
    assert!(try_read(&nested(128)).is_ok());
    let laughs: String = (1..30).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9))).collect();
    for (text, limit) in [
        (nested(129), "128 levels"),
        ("[".repeat(100_000), "128 levels"),
        ("- ".repeat(100_000), "128 levels"),
        (format!("a0: &a0 x\n{laughs}"), "aliases expanded"),
        (format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a, ".repeat(1_000)), "16 MiB"),
        ("{\"kind\":\"Service\",\"apiVersion\":\"v1\"}\n".repeat(5_001), "5000 Services"),
    ] {
        let error = try_read(&text).err().unwrap();
        assert!(
            error.reason == Reason::LimitExceeded && error.message.contains(limit),
            "{limit:?} is not in {:?}",
            error.message
        );
    }
}

#[test]
fn mutated_and_random_text_never_panics() {
    const PIECES: [&str; 28] = [
        "\n",
        "\r",
        "  ",
        "\t",
        "- ",
        ": ",
        "? ",
        "---\n",
        "{",
        "}",
        "[",
        "]",
        ",",
        "&a ",
        "*a",
        "<<: ",
        "!!binary ",
        "!x ",
        "|",
        "\"",
        "'",
        "\\u",
        "#",
        "null",
        "1e999",
        "-0x7fffffffffffffffff",
        "\u{feff}",
        "é😀",
    ];
    let mut rng = fastrand::Rng::with_seed(7);
    let (mut accepted, mut refused) = (0, 0);
    for round in 0..4_000 {
        let mut text: Vec<char> = [WEB, WEB_JSON, WEB, ""][round % 4].chars().collect();
        for _ in 0..rng.usize(1..if text.is_empty() { 40 } else { 4 }) {
            let start = rng.usize(..=text.len());
            let end = (start + rng.usize(..6)).min(text.len());
            let piece = match rng.u8(..4) {
                0 => vec![rng.char(..)],
                1 => text[rng.usize(..=start)..start].to_vec(),
                _ => rng.choice(PIECES).unwrap().chars().collect(),
            };
            text.splice(start..end, piece);
        }
        match try_read(&text.into_iter().collect::<String>()) {
            Ok(_) => accepted += 1,
            Err(error) => {
                assert!(matches!(error.reason, Reason::InvalidManifest | Reason::LimitExceeded), "{error}");
                refused += 1;
            }
        }
    }
    assert!(accepted > 50 && refused > 50, "the mutations are too mild or too wild: {accepted} and {refused}");
}
