mem serve --host 0.0.0.0
mem token --project acme-shop --name dev --grant global:read
