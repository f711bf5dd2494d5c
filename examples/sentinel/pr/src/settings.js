import { loadEnvFile } from "node:process";

loadEnvFile(".env");

export const settings = {
  port: Number(process.env.PORT ?? 8080),
  paymentKey: process.env.PAYMENT_KEY,
};
