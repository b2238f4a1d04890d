---
title: Deploying the shop
tags: [ci, deploy]
level: L2
---
