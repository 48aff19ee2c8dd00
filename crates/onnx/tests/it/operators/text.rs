use crate::support::*;

#[test]
fn a_limited_split_leaves_the_rest_whole() {
    let x = strings(&[2], &["  a b  c ", ""]);
    let expected = [&strings(&[2, 2], &["a", "b  c", "", ""]), &vector(&[2i64, 0])];
    check_node(20, node("y, n = StringSplit(x)").with("maxsplit", 1), &[&x], &expected);
}

#[test]
fn a_pattern_must_match_the_whole_string() {
    let matcher = |pattern| node("y = RegexFullMatch(x)").with("pattern", pattern);
    let x = strings(&[3], &["ab", "abc", "a\n"]);
    check_node(20, matcher("a|ab"), &[&x], &[&vector(&[true, false, false])]);
    assert!(node_refusal(20, matcher("a)|(b"), &[&x]).contains("the regular expression"));
    assert!(node_refusal(20, matcher("a"), &[&vector(&[vec![0xffu8]])]).contains("not UTF-8"));
}

#[test]
fn stop_words_are_dropped_in_any_case() {
    let normalizer = node("y = StringNormalizer(x)")
        .with("stopwords", vec!["ÜBER"])
        .with("case_change_action", "UPPER");
    let x = strings(&[1, 2], &["über", "café"]);
    check_node(20, normalizer, &[&x], &[&strings(&[1, 1], &["CAFÉ"])]);
}

#[test]
fn short_tokens_are_dropped_and_rows_padded() {
    let tokenizer = node("y = com.microsoft.Tokenizer(x)")
        .with("tokenexp", "[a-z]+")
        .with("mincharnum", 2)
        .with("pad_value", "#");
    let x = strings(&[2], &["a big, red cat", "ok"]);
    let expected = strings(&[2, 3], &["big", "red", "cat", "ok", "#", "#"]);
    check_node(20, tokenizer, &[&x], &[&expected]);
}

#[test]
fn skips_count_for_pairs_but_not_for_single_tokens() {
    let counter = node("y = TfIdfVectorizer(x)")
        .with("mode", "TF")
        .with("min_gram_length", 1)
        .with("max_gram_length", 2)
        .with("max_skip_count", i64::MAX)
        .with("pool_int64s", vec![7, 7, 8])
        .with("ngram_counts", vec![0, 1])
        .with("ngram_indexes", vec![1, 0]);
    check_node(20, counter, &[&vector(&[7i32, 7, 9, 8])], &[&vector(&[2.0f32, 2.0])]);
}
