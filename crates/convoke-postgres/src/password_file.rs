//! Looking up a password in libpq's password file, `~/.pgpass`.

use std::path::PathBuf;

/// The password for this host, port, database and user. As in libpq, a file that others can read is ignored.
pub(crate) fn look_up(mut wanted: [&str; 4]) -> Option<String> {
    let default_path = || Some(dirs::home_dir()?.join(".pgpass"));
    let path = std::env::var_os("PGPASSFILE").map(PathBuf::from).or_else(default_path)?;
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&std::fs::metadata(&path).ok()?) & 0o077 != 0 {
        return None;
    }
    if wanted[0].starts_with('/') {
        wanted[0] = "localhost";
    }
    find(&std::fs::read_to_string(path).ok()?, wanted)
}

fn find(file: &str, wanted: [&str; 4]) -> Option<String> {
    let mut entries = file.lines().filter(|line| !line.starts_with('#')).map(fields);
    let is_match = |entry: &Vec<String>| {
        entry.len() >= 5 && entry.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted)
    };
    entries.find(is_match).map(|mut entry| entry.swap_remove(4))
}

/// Splits a line at its colons. A backslash escapes the next character.
fn fields(line: &str) -> Vec<String> {
    let mut fields = Vec::new();
    let mut field = String::new();
    let mut rest = line.chars();
    while let Some(character) = rest.next() {
        match character {
            '\\' => field.extend(rest.next()),
            ':' => fields.push(std::mem::take(&mut field)),
            character => field.push(character),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_line_that_fits_gives_the_password() {
        let file = "# db:*:*:*:no\nother:*:*:*:no\ndb:5432:*:li:a\\:b\\\\c\n*:*:*:*:later";
        assert_eq!(find(file, ["db", "5432", "shop", "li"]).as_deref(), Some("a:b\\c"));
    }
}
