"""A synthetic storage report (SRR)."""

TB = 10**12


def build_storage_report(updated_at, **service_fields):
    """Return a report with two endpoints, two disk shares and a tape share. `service_fields` replace its keys."""
    endpoints = [
        {"name": "webdav", "endpointurl": "https://se.example.org:2880/", "interfacetype": "DAV"},
        {"name": "xrootd", "endpointurl": "root://se.example.org:1094/", "interfacetype": "xrootd"},
    ]
    shares = [
        {"name": "ATLASDISK", "path": ["/atlas"], "totalsize": 500 * TB, "usedsize": 200 * TB, "vos": ["atlas"]},
        {"name": "SCRATCH", "path": ["/scratch"], "totalsize": 2.5e12, "usedsize": 1e12, "vos": ["dteam", "atlas"]},
        {
            "name": "ATLASTAPE",
            "totalsize": 900 * TB,
            "usedsize": 800 * TB,
            "vos": ["atlas/Role=production"],
            "accesslatency": "nearline",
            "servingstate": "draining",
            "assignedendpoints": ["xrootd"],
        },
    ]
    service = {
        "implementation": "dCache",
        "implementationversion": "10.2.0",
        "latestupdate": updated_at,
        "storageendpoints": [
            endpoint | {"interfaceversion": "1.1", "assignedshares": ["all"]} for endpoint in endpoints
        ],
        "storageshares": [share | {"timestamp": updated_at} for share in shares],
    }
    return {"storageservice": service | service_fields}
