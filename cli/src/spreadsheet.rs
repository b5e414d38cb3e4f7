//! CSV that a spreadsheet shows as it is.

use anyhow::Result;

/// A spreadsheet would run a cell that begins like a formula, and round one that reads as a number.
fn as_text(cell: String) -> String {
    let is_formula = cell.starts_with(['\t', '\r', '\n']) || cell.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula || cell.trim().parse::<f64>().is_ok() { format!("'{cell}") } else { cell }
}

pub fn print_csv<const N: usize>(heading: [&str; N], rows: Vec<[String; N]>) -> Result<()> {
    let mut writer = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(Vec::new());
    writer.write_record(heading)?;
    for row in rows {
        writer.write_record(row.map(as_text))?;
    }
    crate::terminal::print(String::from_utf8(writer.into_inner()?)?.trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cell_stays_text() {
        for cell in ["=HYPERLINK(1)", "+1", "-x", "@acme/oncall", " =1", "\t1", "00000000000000000123", "123e45"] {
            assert_eq!(as_text(cell.into()), format!("'{cell}"));
        }
        for cell in ["", "app/prod", "1 created", "#7", "1a2b3c4"] {
            assert_eq!(as_text(cell.into()), cell);
        }
    }
}
