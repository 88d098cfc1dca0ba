//! A certificate's subject as Java's `X500Principal` writes it, which is how ZooKeeper's `x509` rules have it.

use x509_parser::asn1_rs::ToDer;
use x509_parser::x509::AttributeTypeAndValue;

/// The attributes that have a name in RFC 2253.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.25", "DC"),
    ("0.9.2342.19200300.100.1.1", "UID"),
];

/// Such as `CN=shop,O=Example\, Inc.,C=DE`: the last part comes first.
pub(super) fn subject_of(certificate: &[u8]) -> String {
    let Ok((_, certificate)) = x509_parser::parse_x509_certificate(certificate) else {
        return String::new();
    };
    let parts = certificate
        .subject()
        .iter()
        .map(|part| part.iter().map(attribute).collect::<Vec<_>>().join("+"));
    let mut parts: Vec<_> = parts.collect();
    parts.reverse();
    parts.join(",")
}

fn attribute(attribute: &AttributeTypeAndValue) -> String {
    let number = attribute.attr_type().to_id_string();
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == number).map(|(_, keyword)| *keyword);
    match (keyword, attribute.as_str()) {
        (Some(keyword), Ok(text)) => format!("{keyword}={}", escaped(text)),
        _ => {
            let bytes = attribute.attr_value().to_der_vec().unwrap_or_default();
            let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
            format!("{}=#{hex}", keyword.unwrap_or(&number))
        }
    }
}

fn escaped(text: &str) -> String {
    let inner = text.len() - text.trim_start_matches(' ').len()..text.trim_end_matches(' ').len();
    let is_special = |(at, letter)| r#",=+<>#;"\"#.contains(letter) || !inner.contains(&at);
    text.char_indices()
        .flat_map(|it| is_special(it).then_some('\\').into_iter().chain([it.1]))
        .collect()
}
