//! Turns what a server sent into what `read` shows: for HTML, the main text as Markdown.

use anyhow::ensure;
use dom_smoothie::{Config, Readability, TextMode};
use encoding_rs::{Encoding, UTF_8};
use url::Url;

use super::fetch::Body;
use crate::tools::text::binary_kind;

/// The time to find the main text grows with the number of elements, and with the square of their
/// depth.
const MAX_TAGS: usize = 200_000;
const MAX_DEPTH: usize = 200;
/// `read` pages by lines, and a page may be all one line.
const MAX_LINE_BYTES: usize = 1000;
/// HTML must name its encoding within this many bytes.
const HEAD_BYTES: usize = 1024;
const NEVER_TEXT: &str = "nav, script, style, template, svg, body > footer";

/// An image or another binary file stays as it is, for `read` to show or to name.
pub fn content(Body { url, kind, bytes }: Body) -> anyhow::Result<Vec<u8>> {
    let is_pdf = infer::archive::is_pdf(&bytes);
    ensure!(!is_pdf, "it is a PDF file");
    if Encoding::for_bom(&bytes).is_none() && binary_kind(&bytes).is_some() {
        return Ok(bytes);
    }
    let is_html = match &kind {
        Some(kind) => matches!(kind.subtype().as_str(), "html" | "xhtml"),
        None => infer::text::is_html(&bytes),
    };
    let named = kind.as_ref().and_then(|kind| kind.get_param(mime::CHARSET));
    let named = named.and_then(|name| Encoding::for_label(name.as_str().as_bytes()));
    let encoding = named.or_else(|| encoding_in_head(&bytes).filter(|_| is_html));
    let text = encoding.unwrap_or(UTF_8).decode(&bytes).0;
    let text = match is_html {
        true => main_text(&text, &url)?,
        false => text.into_owned(),
    };
    Ok(with_short_lines(&text).into())
}

fn encoding_in_head(html: &[u8]) -> Option<&'static Encoding> {
    let head = String::from_utf8_lossy(&html[..html.len().min(HEAD_BYTES)]).to_lowercase();
    let label = head
        .split_once("charset=")?
        .1
        .trim_start_matches(['"', '\'']);
    let label = label.split(['"', '\'', ' ', ';', '/', '>']).next()?;
    Some(Encoding::for_label(label.as_bytes())?.output_encoding())
}

fn main_text(html: &str, url: &Url) -> anyhow::Result<String> {
    ensure!(
        html.matches('<').count() <= MAX_TAGS,
        "it has over {MAX_TAGS} tags"
    );
    let config = Config {
        text_mode: TextMode::Markdown,
        ..Config::default()
    };
    let mut page = Readability::new(html, Some(url.as_str()), Some(config))?;
    page.doc.select(NEVER_TEXT).remove();
    let is_shallow = (page.doc.root().descendants_it())
        .all(|node| node.ancestors_it(None).nth(MAX_DEPTH).is_none());
    ensure!(is_shallow, "its elements are nested over {MAX_DEPTH} deep");
    // The error says only that the page has no text.
    let article = page.parse().ok();
    let Some(article) = article.filter(|it| !it.text_content.trim().is_empty()) else {
        return Ok("[The page has no text. It may need JavaScript.]".into());
    };
    Ok(
        match (
            article.title.trim(),
            &with_plain_names(article.text_content.trim()),
        ) {
            ("", text) => format!("{text}\n"),
            (title, text) => format!("# {title}\n\n{text}\n"),
        },
    )
}

/// Markdown escapes the `_` of `max_size`, and a model would copy that into code.
fn with_plain_names(markdown: &str) -> String {
    let parts = markdown.split('`').enumerate();
    let is_code = |index: usize| index % 2 == 1;
    let parts = parts.map(|(index, part)| {
        if is_code(index) {
            part.into()
        } else {
            part.replace("\\_", "_")
        }
    });
    Vec::<String>::from_iter(parts).join("`")
}

/// Breaks long lines after a space or a comma, where there is one.
fn with_short_lines(text: &str) -> String {
    let mut short = String::new();
    for mut line in text.split_inclusive('\n') {
        while line.len() > MAX_LINE_BYTES {
            let most = line.floor_char_boundary(MAX_LINE_BYTES);
            let (start, rest) =
                line.split_at(line[..most].rfind([' ', ',']).map_or(most, |at| at + 1));
            short += start;
            short.push('\n');
            line = rest;
        }
        short += line;
    }
    short
}
