//! Tables for a terminal and for Markdown.

use comfy_table::{CellAlignment, Table, presets};

use super::Markup;

/// The cells are markup. All columns but the first hold numbers.
pub fn table(m: Markup, header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    // GitHub ends a cell at a bar even inside code.
    let cell = |text: String| if m == Markup::Markdown { text.replace('|', "\\|") } else { text };
    let mut table = Table::new();
    table.load_style(if m == Markup::Markdown { presets::ASCII_MARKDOWN } else { presets::NOTHING });
    table.set_header(header).add_rows(rows.into_iter().map(|row| row.into_iter().map(cell).collect::<Vec<_>>()));
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table.trim_fmt()
}
