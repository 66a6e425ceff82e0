//! Prints a line for each public item in a file of rustdoc's JSON.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let file = std::env::args_os().nth(1).ok_or("name a JSON file")?;
    let api = public_api::Builder::from_rustdoc_json(file).omit_blanket_impls(true);
    api.build()?.items().for_each(|item| println!("{item}"));
    Ok(())
}
