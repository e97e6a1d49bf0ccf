//! Whether a line that has the wanted names is a header, or data that happens to contain them.

use super::cells::is_value;

#[derive(Debug, PartialEq)]
pub enum Resemblance {
    None,
    /// It may be either, and has to load if it is a header.
    Slight,
    Strong,
}

/// Judges `rows[index]`, in which the user's flags found the `wanted` names.
pub fn to_data(rows: &[Vec<String>], index: usize, wanted: &[&str]) -> Resemblance {
    let (row, width) = (&rows[index], rows[index].len());
    let below: Vec<_> = rows[index + 1..]
        .iter()
        .filter(|row| !row.is_empty())
        .collect();
    let holds_values = |column: usize| {
        !below.is_empty()
            && (below.iter()).all(|row| row.get(column).is_some_and(|cell| is_value(cell)))
    };
    let value_columns: Vec<usize> = (0..width).filter(|&column| holds_values(column)).collect();
    let has_word_over_values = |row: &[String]| {
        (value_columns.iter()).any(|&column| !row[column].is_empty() && !is_value(&row[column]))
    };
    let shape = |row: &[String]| -> Vec<bool> { row.iter().map(|cell| is_value(cell)).collect() };
    let are_column_numbers = (wanted.iter()).all(|name| {
        name.trim()
            .parse()
            .is_ok_and(|number: usize| (1..=width).contains(&number))
    });
    // Taking this row would drop these as titles.
    let mut above = rows[..index].iter().filter(|above| above.len() == width);

    if !shape(row).contains(&true) {
        // Among rows of words alone, only its place and its repeats tell against a header.
        let is_repeated = |other: &&Vec<String>| {
            (row.iter().zip(*other)).any(|(own, cell)| own == cell && wanted.contains(&&own[..]))
        };
        let is_doubtful = !below.iter().any(|row| shape(row).contains(&true))
            && (above.next().is_some() || below.iter().any(is_repeated));
        return match is_doubtful {
            true => Resemblance::Slight,
            false => Resemblance::None,
        };
    }
    if has_word_over_values(row) {
        return match are_column_numbers {
            true if above.any(|above| shape(above) == shape(row)) => Resemblance::Strong,
            true => Resemblance::Slight,
            false => Resemblance::None,
        };
    }
    if above.any(|above| are_column_numbers || !has_word_over_values(above)) {
        Resemblance::Strong
    } else if counts_from(0, row) {
        Resemblance::None
    } else if are_column_numbers && !(width > 1 && counts_from(1, row)) {
        Resemblance::Strong
    } else {
        Resemblance::Slight
    }
}

/// As in `0,1,2`, the header that pandas gives a table without names. Its index has no name.
fn counts_from(first: usize, row: &[String]) -> bool {
    (row.iter().skip_while(|cell| cell.is_empty()))
        .zip(first..)
        .all(|(cell, number)| *cell == number.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_are_told_from_data() {
        for (file, index, name, expected) in [
            ("time,key 1,a", 0, "key", Resemblance::None),
            ("user,op ann,get", 0, "user", Resemblance::None),
            ("0,1,2 9,a,7", 0, "1", Resemblance::None),
            ("Title 0,1,2 9,8,7", 1, "2", Resemblance::None),
            (",0,1 0,5,6", 0, "1", Resemblance::None),
            ("rows,2 time,99 5,6", 1, "99", Resemblance::None),
            ("Title user,op ann,get", 1, "user", Resemblance::None),
            ("made,today user,size ann,5", 1, "user", Resemblance::None),
            ("get,ann get,bob put,cy", 1, "bob", Resemblance::Slight),
            ("get,ann put,bob get,cy", 0, "get", Resemblance::Slight),
            ("time,1,2 5,6,7", 0, "2", Resemblance::Slight),
            ("1,2,3 4,5,6", 0, "2", Resemblance::Slight),
            ("host,50,99 a,1,2", 0, "host", Resemblance::Slight),
            ("host,50,99 a,1,2", 0, "99", Resemblance::Slight),
            ("9,a,7 2,c,8 9,d,7", 1, "2", Resemblance::Strong),
            ("9,a,7 2,c,8 9,d,7", 1, "c", Resemblance::Strong),
            ("9,a,7 2,c,8", 1, "2", Resemblance::Strong),
            ("9,a,7 2,c,8 9,5,7", 1, "2", Resemblance::Strong),
            ("2,c,8 9,d,7", 0, "2", Resemblance::Strong),
            ("1 2 3", 0, "1", Resemblance::Strong),
            ("5,6,7 0,1,2 3,4,5", 1, "1", Resemblance::Strong),
            ("a,b,c 0,1,2 3,4,5", 1, "1", Resemblance::Strong),
        ] {
            let rows: Vec<Vec<String>> = (file.split(' '))
                .map(|row| row.split(',').map(str::to_owned).collect())
                .collect();
            assert_eq!(to_data(&rows, index, &[name]), expected, "{name} in {file}");
        }
    }
}
