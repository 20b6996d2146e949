//! The `openpets_status` tool. It never acquires a lease.

use serde_json::{Value, json};

use super::app::{self, App, lease_id};
use super::speech::sanitised;
use crate::lease::LeaseState;

pub(super) async fn report(app: &App, lease_state: LeaseState<Value>) -> (String, Value) {
    let params = match &lease_state {
        LeaseState::Held(lease) => json!({"leaseId": lease_id(lease)}),
        _ => json!({}),
    };
    let (app_status, request_error) = match app::request("status", params).await {
        Ok(app_status) => (app_status, None),
        Err(error) => (Value::Null, Some(error.to_string())),
    };
    let is_running = request_error.is_none() && app_status["appRunning"] != false;
    let mut facts = json!({
        "ok": is_running && app_status["ok"] != false,
        "appRunning": is_running,
        "usingDefaultPet": true,
        "routingImplemented": true,
        "configuredPetId": app.pet,
        "unavailableReason": request_error,
    });
    let mut lapsed = |lease: &Value, why: &str| {
        (facts["ok"], facts["leaseActive"], facts["leaseId"]) = (false.into(), false.into(), lease_id(lease).clone());
        (facts["staleReason"], facts["unavailableReason"]) =
            (why.into(), request_error.clone().unwrap_or_else(|| "The lease has lapsed".into()).into());
    };
    match &lease_state {
        LeaseState::Stale(lease, why) => lapsed(lease, why),
        LeaseState::Held(lease) if app_status["leaseActive"] == false => {
            lapsed(lease, &sanitised(app_status["staleReason"].as_str().unwrap_or("unknown_lease")))
        }
        LeaseState::Held(lease) => {
            for key in [
                "actualTargetPetId",
                "actualTargetPetName",
                "usingDefaultPet",
                "fallbackReason",
                "leaseId",
                "leaseActive",
            ] {
                app_status.get(key).or(lease.get(key)).into_iter().for_each(|value| facts[key] = value.clone());
            }
        }
        LeaseState::Vacant(_) | LeaseState::Released => {
            (facts["actualTargetPetId"], facts["actualTargetPetName"]) =
                (app_status["defaultPet"]["id"].clone(), app_status["defaultPet"]["displayName"].clone());
        }
    }
    facts.as_object_mut().into_iter().for_each(|facts| facts.retain(|_, value| !value.is_null()));
    let mut text = match facts["unavailableReason"].as_str() {
        Some(why) => format!("OpenPets is unavailable: {why}."),
        None => "OpenPets is running.".into(),
    };
    text +=
        &app.pet.as_ref().map_or(" The default pet is used.".into(), |pet| format!(" The configured pet is {pet}."));
    text.extend(facts["actualTargetPetId"].as_str().map(|pet| format!(" The pet on screen is {pet}.")));
    (text, facts)
}
