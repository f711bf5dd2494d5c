import { createReadStream } from "node:fs";
import path from "node:path";

export function addInvoiceRoutes(app) {
  app.get("/invoices", (req, res) => {
    const file = path.join("/srv/invoices", req.query.name);
    createReadStream(file)
      .on("error", () => res.sendStatus(404))
      .pipe(res.type("pdf"));
  });
}
