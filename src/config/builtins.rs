//! `[builtins]`, `[sandbox]` and `[pets]`.

use anyhow::Result;
use sentinel_actors::Server;
use sentinel_actors::internal::{PetSettings, SandboxSettings};

use super::expand;
use super::file::{File, FolderOrSwitch};
use super::source::Source;

pub enum Files {
    /// Not set in the config, so it is used only if nothing else provides tools.
    ByDefault(Server),
    On(Server),
    Off,
}

pub fn files(source: &Source, file: &File) -> Result<Files> {
    let in_folder = |folder: &str| source.resolve(folder).map(Server::files);
    let Some(setting) = &file.builtins.files else { return in_folder("sandbox").map(Files::ByDefault) };
    match setting.get_ref() {
        FolderOrSwitch::Switch(false) => Ok(Files::Off),
        FolderOrSwitch::Switch(true) => in_folder("sandbox").map(Files::On),
        FolderOrSwitch::Folder(folder) => {
            in_folder(&expand::from_environment(folder).map_err(|problem| source.error_at(setting.span(), problem))?)
                .map(Files::On)
        }
    }
}

pub fn sandbox(source: &Source, file: &File) -> Result<SandboxSettings> {
    let profiles = file.sandbox.profiles.iter().map(|path| source.resolve(path)).collect::<Result<_>>()?;
    Ok(SandboxSettings {
        profiles,
        timeout: file.sandbox.timeout.map_or(SandboxSettings::default().timeout, |span| span.0),
    })
}

/// Returns the enabled built-in servers, other than the file server.
pub fn others(source: &Source, file: &File) -> Result<impl Iterator<Item = Server> + use<>> {
    let pet = file.pets.pet.as_ref();
    let pets = PetSettings::new(pet.map(|pet| &**pet.get_ref()), true);
    let pets = pets.map_err(|problem| source.error_at(pet.map(|pet| pet.span()).unwrap_or_default(), problem))?;
    let switches = [
        (file.builtins.poll != Some(false), Server::poll_tools()),
        (file.builtins.sandbox, Server::sandbox(sandbox(source, file)?)),
        (file.builtins.pets, Server::pets(pets)),
        (file.builtins.hooks, Server::agent_tools()),
    ];
    Ok(switches.into_iter().filter_map(|(is_on, server)| is_on.then_some(server)))
}
