"""Libraries that were compiled against CNTK's signed assembly run as they are."""

import zipfile

from tests.dotnet import reference_assembly
from tests.dotnet.machines import EXE, KEY, SOURCES

USES = list(reference_assembly.uses())


def compile_library(builder, output, sources, *options):
    sdk = max((builder.dotnet.parent / "sdk").glob("10.*"))
    output.parent.mkdir(exist_ok=True)
    files = [output.with_suffix(f".{number}.cs") for number in range(len(sources))]
    for file, source in zip(files, sources, strict=True):
        file.write_text(source, encoding="utf-8")
    compiler = [sdk / "Roslyn" / "bincore" / "csc.dll", "-nologo", "-warn:0", "-target:library"]
    builder.run(
        output.parent, *compiler, f"-r:{sdk / 'ref' / 'netstandard.dll'}", f"-out:{output}", *options, *files
    )
    return output


def write_package(folder, name, library, dependencies=""):
    with zipfile.ZipFile(folder / f"{name}.2.7.0.nupkg", "w") as package:
        package.write(library, f"lib/netstandard2.0/{library.name}")
        package.writestr(
            f"{name}.nuspec",
            f"<package><metadata><id>{name}</id><version>2.7.0</version><authors>-</authors>"
            f"<description>-</description><dependencies>{dependencies}</dependencies></metadata></package>",
        )


def test_libraries_from_files_and_packages_share_objects_and_find_every_member(
    builder, sdk, new_machine, tmp_path
):
    def cntk(release, version):
        output = tmp_path / release / f"Cntk.Core.Managed-{release}.dll"
        return compile_library(
            builder, output, [reference_assembly.reference_source(version)], f"-keyfile:{KEY}"
        )

    def library(name, against, *more):
        source = (SOURCES / "OldLibrary.cs").read_text(encoding="utf-8").replace("NAMESPACE", name)
        # It lies beside CNTK's assembly, as in the folder that its own build left.
        return compile_library(builder, against.with_name(f"{name}.dll"), [source, *more], f"-r:{against}")

    latest = cntk("2.7", "2.7.0.0")
    every_member = (
        f"{reference_assembly.USINGS} using CNTK; public static class EveryMember {{ {' '.join(USES)} }}"
    )
    files = [library("FromFile", latest, every_member), library("Earlier", cntk("2.5.1", "1.0.0.0"))]
    write_package(tmp_path, "StandIn.Cntk", latest)
    dependency = '<dependency id="StandIn.Cntk" version="2.7.0" />'
    write_package(tmp_path, "StandIn.Library", library("FromPackage", latest), dependency)

    (folder := tmp_path / "app").mkdir()
    items = "".join(f'<Reference Include="{file.stem}" HintPath="{file}" />' for file in files)
    items += '<PackageReference Include="StandIn.Library" Version="2.7.0" />'
    feed = f"<RestoreAdditionalProjectSources>{tmp_path}</RestoreAdditionalProjectSources>"
    builder.write(folder, "OldLibraries.cs", properties=feed, items=items)
    builder.run(folder, "build", "--output", "out", "-warnaserror")

    output, _ = new_machine().run(folder / "out" / f"App{EXE}", CNTK_BRIDGE_PYTHON=str(sdk.python))
    assert output.splitlines() == ["42", str(len(USES))]
    assert len(USES) > 2200
    assert all((folder / "out" / file.name).read_bytes() == file.read_bytes() for file in files)
