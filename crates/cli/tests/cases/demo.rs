use serde_json::json;

use super::support::Project;

#[test]
fn the_demo_stops_the_hijack_and_leaves_no_state_behind() {
    let project = Project::new("");
    let expected = json!({
        "allowed": 4, "denied": 4, "approved": 1, "cut": 2, "findings": 1,
        "tokens": 3000, "token_limit": 3000,
        "leaked": false, "destroyed": false, "report_written": true, "log_intact": true,
    });
    assert_eq!(project.json(&["demo"]), expected);
    assert!(!project.state.exists());
}
