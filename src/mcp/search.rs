//! With `[mcp] tools = "search"`, clients see two tools instead of every definition: one finds tools, and the other
//! calls them.

use sentinel_actors::json::{self, Object, Raw};
use sentinel_actors::mcp::content;
use sentinel_actors::{Arguments, Kind};
use serde_json::json;

use super::{Request, render};

pub(super) const SEARCH: &str = "sentinel_search";
pub(super) const CALL: &str = "sentinel_call";
const DEFAULT_LIMIT: usize = 8;
const MAX_RESULTS: usize = 50;
const MAX_TERMS: usize = 64;
/// How many times more a word counts in a tool's name than in its description.
const NAME_WEIGHT: usize = 3;

pub(super) fn definitions(servers: &[String]) -> Vec<Raw> {
    let search = json!({
        "name": SEARCH,
        "description": format!("Find tools by what they do, best match first, each with its input schema. Then use {CALL}. Servers: {}.", servers.join(", ")),
        "inputSchema": {
            "type": "object",
            "properties": {
                "query": {"type": "string", "description": "A few words, such as \"create issue\""},
                "limit": {"type": "integer", "minimum": 1, "maximum": MAX_RESULTS, "default": DEFAULT_LIMIT},
            },
            "required": ["query"],
        },
        "annotations": {"readOnlyHint": true, "idempotentHint": true, "openWorldHint": false},
    });
    let call = json!({
        "name": CALL,
        "description": format!("Call a tool that {SEARCH} found. To wait for a held call, use the name sentinel_await."),
        "inputSchema": {
            "type": "object",
            "properties": {"name": {"type": "string"}, "arguments": {"type": "object", "description": "As the tool's input schema asks"}},
            "required": ["name"],
        },
    });
    vec![json::raw(&search), json::raw(&call)]
}

/// Extracts the tool name and arguments from a call of [`CALL`]. Policy is applied to this inner call.
pub(super) fn inner_call(outer: &Arguments) -> Result<(String, Arguments), String> {
    let outer = outer.members();
    let name = outer.read("name").ok_or("The argument name must be a string")?;
    // Models often send a nested object as a string of JSON.
    let arguments = outer.get("arguments").filter(|arguments| arguments.get() != "null");
    let arguments = arguments.map_or(Ok(Arguments::default()), |arguments| {
        json::string(arguments).as_deref().unwrap_or(arguments.get()).parse()
    });
    Ok((name, arguments.map_err(|error| format!("The argument arguments is not valid: {error}"))?))
}

pub(super) async fn search(request: &Request, arguments: &Arguments) -> Raw {
    let arguments = arguments.members();
    let Some(query) = arguments.string("query") else {
        return render::tool_error("The argument query must be a string");
    };
    let tools = request.runtime().catalog().offered(&request.principal, Kind::Tool).await;
    let documents = tools.iter().map(|tool| {
        let definition = Object::open_or_empty(Some(tool.definition()));
        let prose = ["title", "description"]
            .into_iter()
            .flat_map(|member| words(&definition.string(member).unwrap_or_default()));
        std::iter::repeat_n(words(&tool.name), NAME_WEIGHT).flatten().chain(prose).collect()
    });
    let mut ranked = rank(&words(&query), &documents.collect::<Vec<_>>());
    if let Some(exact) =
        tools.iter().position(|tool| [&tool.name, &tool.exposed].iter().any(|name| ***name == *query.trim()))
    {
        ranked.retain(|index| *index != exact);
        ranked.insert(0, exact);
    }
    ranked.truncate(arguments.read("limit").unwrap_or(DEFAULT_LIMIT).clamp(1, MAX_RESULTS));
    let found: Vec<_> = ranked.into_iter().map(|index| render::tool_definition(request, &tools[index])).collect();
    let found = Object::new().with("tools", &found).to_raw();
    content::text_result(found.get()).with("structuredContent", &found).to_raw()
}

/// Splits text into lowercase, stemmed words. A `camelCase` boundary also separates words.
fn words(text: &str) -> Vec<String> {
    let previous = std::iter::once(' ').chain(text.chars());
    let spaced: String = previous
        .zip(text.chars())
        .flat_map(|(before, letter)| {
            (before.is_lowercase() && letter.is_uppercase()).then_some(' ').into_iter().chain([letter])
        })
        .collect();
    spaced
        .to_lowercase()
        .split(|letter: char| !letter.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(stem)
        .collect()
}

/// Strips the most common English endings, so that "branches" finds "branch" and "creating" finds "create".
fn stem(word: &str) -> String {
    fn without<'a>(word: &'a str, endings: &[&str]) -> Option<&'a str> {
        endings.iter().find_map(|ending| word.strip_suffix(ending)).filter(|stem| stem.len() > 2)
    }
    if let Some(stem) = without(word, &["ies", "ied"]) {
        return format!("{stem}y");
    }
    let singular = without(word, &["s"]).filter(|stem| !stem.ends_with('s')).unwrap_or(word);
    without(singular, &["ing", "ed", "e"]).unwrap_or(singular).to_owned()
}

/// Returns the indexes of the matching documents, best BM25 score first.
fn rank(query: &[String], documents: &[Vec<String>]) -> Vec<usize> {
    const SATURATION: f64 = 1.2;
    const LENGTH_BIAS: f64 = 0.75;
    let total = documents.len() as f64;
    let average_length = documents.iter().map(Vec::len).sum::<usize>() as f64 / total;
    let mut scores = vec![0.0; documents.len()];
    for term in query.iter().take(MAX_TERMS) {
        let counts: Vec<_> =
            documents.iter().map(|words| words.iter().filter(|word| *word == term).count() as f64).collect();
        let document_frequency = counts.iter().filter(|count| **count > 0.0).count() as f64;
        let idf = (1.0 + (total - document_frequency + 0.5) / (document_frequency + 0.5)).ln();
        for ((score, count), words) in scores.iter_mut().zip(counts).zip(documents) {
            let damping = SATURATION * (1.0 - LENGTH_BIAS + LENGTH_BIAS * words.len() as f64 / average_length);
            *score += idf * count * (SATURATION + 1.0) / (count + damping);
        }
    }
    let mut ranked: Vec<_> = (0..documents.len()).filter(|index| scores[*index] > 0.0).collect();
    ranked.sort_by(|one, other| f64::total_cmp(&scores[*other], &scores[*one]));
    ranked
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_forms_of_a_word_match() {
        assert_eq!(words("branches addresses creating deleted copies"), words("branch address create delete copy"));
    }

    #[test]
    fn a_rare_word_outranks_a_common_one() {
        let documents = ["listFiles in a folder", "list issues of a repository", "list users", "send mail"].map(words);
        assert_eq!(rank(&words("List the Issue"), &documents), [1, 2, 0]);
        assert_eq!(rank(&words("repositories file"), &documents).len(), 2);
    }
}
