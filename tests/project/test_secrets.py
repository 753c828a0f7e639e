"""A key inside an address is neither stored, published nor shown."""

import pytest

from gatecal import Gate, GatecalError, Project
from tests.helpers import example, json_server, letters

KEY = "k3yk3yk3yk3yk3yk3yk3y"
ADDRESSES = [
    *(f"http://HOST/v1?{name}={KEY}" for name in ("key", "access_token", "subscription-key", "sig", "code", "x")),
    f"http://{KEY}@HOST/v1",
    f"http://user:{KEY}@HOST/v1",
    f"http://HOST/{KEY}/v1",
    f"http://HOST/v1?api-version=1&{KEY}=",
]


def everything_under(*folders):
    return b"".join(path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("address", ADDRESSES)
def test_an_endpoints_key_stays_in_the_project_file(folder, monkeypatch, address):
    def respond(path, _headers, body):
        if state["is_down"]:
            return 401, {"error": f"{path} is not allowed"}
        return 200, {"data": [{"embedding": vector} for vector in (letters(body["input"]) + 1e-3).tolist()]}

    state = {"is_down": False}
    folder.write("pairs.csv", example("pairs")[:200])
    with json_server(respond) as url:
        address = address.replace("HOST", url.removeprefix("http://"))
        model = f'[models.remote]\nbackend = "openai"\nname = "letters"\nbase_url = "{address}"\n'
        folder.configure(model + '[gates.g]\nkind = "pair"\ndata = "pairs.csv"').publishing_to("out")
        folder.calibrate(), folder.look()
        monkeypatch.setenv("OPENAI_API_KEY", "for another host")
        with pytest.raises(GatecalError, match="OPENAI_BASE_URL"):
            Gate.open(folder.path / "out/g").ask("a bike", "a bicycle")
        monkeypatch.setenv("OPENAI_BASE_URL", address)
        assert Gate.open(folder.path / "out/g").ask("a red bike", "a red bike").action == "accept"
        state["is_down"] = True
        shown = folder.cli("status")
    assert "could not be probed" in shown.out
    assert KEY not in shown.out + shown.err
    assert KEY.encode() not in everything_under(folder.store, folder.path / "out")


@pytest.mark.parametrize(
    "address",
    [
        *ADDRESSES,
        f"mssql+pyodbc:///?odbc_connect=DRIVER%3D%7BSQL%7D%3BUID%3Dme%3BPWD%3D{KEY}",
        f"mssql+pyodbc://me@db/shop?driver=SQL&PWD={KEY}",
        f"mssql+pyodbc://db/shop;PWD={KEY}",
        f"postgresql://me@db/shop?sslpassword={KEY}",
        f"postgresql://me:p@ss/{KEY}@db/shop",
        f"${{BASE}}/v1?key={KEY}",
        f"https://db/v1#{KEY}",
    ],
)
def test_whatever_is_not_known_to_be_harmless_is_a_secret(address):
    from gatecal.base.environment import hidden, secrets_in

    assert secrets_in(address)
    assert KEY not in hidden(f"{address} has failed", address)


@pytest.mark.parametrize(
    "address",
    [
        "https://me.openai.azure.com/openai/deployments/text-embedding-3-small?api-version=2024-10-21",
        "postgresql+psycopg://me@db:5432/shop?sslmode=require",
        "postgresql://${USER}:${PASSWORD}@db/shop",
        "https://gateway/v1?key=${KEY}",
        "${DATABASE_URL}",
        "sqlite:///shop.db",
        "s3://bucket/0123456789abcdef0123456789abcdef/*.parquet",
        "data/part-?.csv",
    ],
)
def test_a_plain_address_is_passed_on(address):
    from gatecal.base.environment import secrets_in

    assert secrets_in(address) == []


def test_a_stores_key_is_not_published_and_not_written_by_init(folder, pgvector, tmp_path):
    from tests import stores

    data = {**pgvector.put(stores.faq()).data, "url": f"{pgvector.address}?sslpassword={KEY}"}
    stores.project_on(folder, data, 'index = "store"').publishing_to("out").calibrate()
    folder.look()
    with pytest.warns(UserWarning, match="DATABASE_URL"):
        Project.init(tmp_path / "new", store=data["url"])
    assert KEY.encode() not in everything_under(folder.store, folder.path / "out", tmp_path / "new")
