//! The Markdown within one line: its markers, such as a bullet, and its emphasis, code and links.

use pulldown_cmark::{Event, HeadingLevel, Options, Parser, Tag, TagEnd};
use ratatui::style::{Color, Style};

use super::{
    layout::Margin,
    style::{ACCENT, BOLD, PLAIN, QUIET, Span},
};

const OPTIONS: Options = Options::ENABLE_STRIKETHROUGH.union(Options::ENABLE_TASKLISTS);

/// Gathers the text of Markdown events as styled spans.
#[derive(Default)]
pub struct Spans {
    spans: Vec<Span>,
    styles: Vec<Style>,
    link: Option<String>,
}

impl Spans {
    pub fn push(&mut self, event: Event) {
        let style = self.styles.last().copied().unwrap_or_default();
        match event {
            Event::Start(tag) => {
                self.styles.push(style.patch(style_of(&tag)));
                if let Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } = tag {
                    self.link = Some(dest_url.into_string());
                }
            }
            Event::End(tag) => {
                self.styles.pop();
                if matches!(tag, TagEnd::Link | TagEnd::Image)
                    && let Some(url) = self.link.take()
                    && self.spans.last().is_none_or(|label| label.content != url)
                {
                    self.add(&format!(" ({url})"), QUIET);
                }
            }
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                self.add(&text, style);
            }
            Event::Code(code) => self.add(&code, style.patch(ACCENT)),
            Event::TaskListMarker(done) => self.add(if done { "[x] " } else { "[ ] " }, QUIET),
            _ => {}
        }
    }

    fn add(&mut self, text: &str, style: Style) {
        // An entity such as `&#27;` becomes a control character only now.
        let text = text.replace(|c| c == '\n' || super::safe::is_control(c), "");
        self.spans.push(Span::styled(text, style));
    }

    pub fn take(&mut self) -> Vec<Span> {
        std::mem::take(&mut self.spans)
    }
}

fn style_of(tag: &Tag) -> Style {
    match tag {
        Tag::Heading {
            level: HeadingLevel::H1 | HeadingLevel::H2,
            ..
        } => BOLD.fg(Color::Magenta),
        Tag::Heading { .. } | Tag::Strong | Tag::TableHead => BOLD,
        Tag::Emphasis => PLAIN.italic(),
        Tag::Strikethrough => PLAIN.crossed_out(),
        Tag::Link { .. } | Tag::Image { .. } => PLAIN.underlined(),
        _ => PLAIN,
    }
}

/// Parses the start of a line into its margin and its text.
pub fn line(source: &str, columns: usize) -> (Margin, Vec<Span>) {
    let body = source.trim_start();
    let mut margin = Margin::default();
    let indent = source[..source.len() - body.len()].replace('\t', super::layout::TAB);
    margin.repeat(" ".repeat(indent.chars().count().min(columns / 2)).into());
    let mut spans = Spans::default();
    let mut parsed = false;
    for event in Parser::new_ext(body, OPTIONS) {
        parsed = true;
        match &event {
            Event::Start(Tag::BlockQuote(_)) => margin.repeat(Span::styled("▎ ", QUIET)),
            Event::Start(Tag::List(None)) => margin.hang(Span::styled("• ", QUIET)),
            Event::Start(Tag::List(Some(number))) => margin.hang(format!("{number}. ").into()),
            Event::Rule => spans.add(&"─".repeat(margin.room(columns).min(40)), QUIET),
            _ => {}
        }
        spans.push(event);
    }
    if !parsed {
        // A link definition yields no event, and no other line can refer to it.
        spans.add(body, PLAIN);
    }
    (margin, spans.take())
}

/// Parses a later part of a line, where `#` or `-` marks nothing.
pub fn continuation(source: &str) -> Vec<Span> {
    let mut spans = Spans::default();
    Parser::new_ext(&format!("x{source}"), OPTIONS).for_each(|event| spans.push(event));
    let mut spans = spans.take();
    if let Some(first) = spans.first_mut() {
        first.content = first.content.chars().skip(1).collect::<String>().into();
    }
    spans
}

/// Where to split a long line: before its last space that lies outside all markup, if it has one.
pub fn split_point(source: &str) -> usize {
    let (mut code, mut emphasis, mut brackets) = (false, false, 0_i32);
    let mut previous = ' ';
    let mut outside = None;
    for (at, c) in source.char_indices() {
        match c {
            '`' if previous != c => code = !code,
            _ if code => {}
            '*' if previous != c => emphasis = !emphasis,
            '[' => brackets += 1,
            ']' => brackets -= 1,
            ' ' if !emphasis && brackets <= 0 && previous != c => outside = Some(at),
            _ => {}
        }
        previous = c;
    }
    let late = |at: &usize| *at > source.len() / 4;
    outside
        .filter(late)
        .or(source.rfind(' ').filter(late))
        .unwrap_or(source.len())
}
