//! One line of output. Text gets in only through `add`, so no escape sequence from the cluster reaches the terminal.

use console::Style;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Plain,
    Good,
    Bad,
    Warning,
    Dim,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Line {
    indent: usize,
    spans: Vec<(Tone, String)>,
    is_unbroken: bool,
}

/// Whether a terminal would act on the character, or reorder the text around it, rather than show it.
pub fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

impl Line {
    pub fn of(tone: Tone, text: impl AsRef<str>) -> Self {
        Self::default().add(tone, text)
    }

    pub fn add(mut self, tone: Tone, text: impl AsRef<str>) -> Self {
        let mut safe = String::new();
        for character in text.as_ref().chars() {
            match character {
                '\n' | '\r' | '\t' => safe.push(' '),
                _ if is_unsafe(character) => safe.extend(character.escape_unicode()),
                _ => safe.push(character),
            }
        }
        self.spans.push((tone, safe));
        self
    }

    pub fn plain(self, text: impl AsRef<str>) -> Self {
        self.add(Tone::Plain, text)
    }

    pub fn indented(self, indent: usize) -> Self {
        Self { indent, ..self }
    }

    /// For a command or a line of a log, which must stay as it is however narrow the terminal.
    pub fn unbroken(self) -> Self {
        Self { is_unbroken: true, ..self }
    }

    pub fn render(&self, has_colour: bool) -> String {
        let mut text = " ".repeat(self.indent);
        for (tone, span) in self.spans.iter().filter(|(_, span)| !span.is_empty()) {
            let style = match tone {
                Tone::Plain => Style::new(),
                Tone::Good => Style::new().green(),
                Tone::Bad => Style::new().red(),
                Tone::Warning => Style::new().yellow(),
                Tone::Dim => Style::new().dim(),
            };
            text += &style.force_styling(has_colour).apply_to(span).to_string();
        }
        text.trim_end().into()
    }

    /// Broken between words, so that a name or an address stays whole.
    pub fn wrap(&self, has_colour: bool, columns: usize) -> Vec<String> {
        if self.is_unbroken {
            return vec![self.render(has_colour)];
        }
        let indent = " ".repeat(self.indent + 2);
        let options = textwrap::Options::new(columns)
            .subsequent_indent(&indent)
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        textwrap::wrap(&self.render(has_colour), options).into_iter().map(String::from).collect()
    }
}
