mem token --project shop
mem token --project shop --name ci --scope read --grant global:read --ttl 90d
mem token --name operator --grant '*:admin' --ttl 12h
mem token --list
mem token --revoke "$(mem token --project shop)"
