import { exec } from "node:child_process";

export function addHealthRoutes(app) {
  app.get("/health/ping", (req, res) => {
    exec(`ping -c 1 ${req.query.host}`, (error) => res.json({ up: !error }));
  });
}
